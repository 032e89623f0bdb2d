#pragma once
// The inner loops of the `cpu` back end, as a table for each instruction set. Everything else is compiled once, for
// the baseline processor, and calls these. None of them needs its memory aligned or its lengths rounded, unless it
// says so, and none lets one row's result depend on the other rows of a call.

// The loops in vector/ are compiled under a target pragma. What they use is included here, before that pragma, so that
// no shared inline function is ever compiled with instructions that an older processor lacks.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>
#include <vector>

#include <serve/quant/forms.hpp>

#include "kernels/cpu/byte_codebook.hpp"
#include "kernels/step_plan.hpp"

namespace serve::detail {

/// group_size activations of one token in 8 bits. Value i is `scale * codes[i]`.
struct InputGroup {
  std::int8_t codes[group_size];
  float scale;
  std::int32_t offset;  ///< Cancels the 8 that unsigned nibbles carry, in the form that the instruction set sums in.
  float sum;            ///< Of the codes.
  std::int32_t byte_offset;  ///< Cancels the 128 that unsigned bytes carry.
};

/// The same for the table forms, whose weights are too large for 16-bit sums of just any inputs. So the scale is
/// raised, where it must be, until the codes in the first pairs of every four, and those in the second pairs, each have
/// magnitudes that add up to `most_in_all` or less before rounding. That costs a group of normal values half a bit, and
/// one with an outlier nothing, and lets AVX2 multiply a table form as it does int4.
struct TableInputGroup {
  static constexpr int most_in_all = 512;
  static_assert(ByteCodebook::reach * (most_in_all + group_size / 4) < 1 << 15,
                "each of 16 codes may round up by a half");

  std::int8_t codes[group_size];
  float scale;
  std::int32_t offset;           ///< Cancels the codebook's bias.
  std::int32_t half_offsets[2];  ///< The same for each half of the group alone.
};

/// sums[token][column] = inputs[token][:] . panel[:][column], for `panel_width` columns, summed in order of depth.
/// packed_matrix.hpp describes the panels.
struct Product {
  const std::byte* inputs = nullptr;  ///< As the form's `prepare` left them.
  std::ptrdiff_t input_stride = 0;    ///< In bytes.
  int tokens = 0;
  const std::byte* panel = nullptr;
  const std::byte* odd_groups = nullptr;   ///< Unless the form is fp32, `panel` has only the even ones.
  std::ptrdiff_t panel_stride = 0;         ///< In bytes, from one depth of an fp32 panel to the next.
  const ByteCodebook* codebook = nullptr;  ///< For the table forms, which cannot accumulate.
  int depth = 0;
  float* sums = nullptr;
  std::ptrdiff_t sum_stride = 0;  ///< In floats.
  bool accumulate = false;        ///< Carries on from what `sums` holds.
  int tile = 0;                   ///< Which of `tiles` this is, once the tokens have been shared among register tiles.
  int tiles = 1;
};

/// The same for fp32 inputs and a panel of bf16 that is read where it lies: the two halves of each of its rows are
/// `panel_stride` bytes from those of the next. It gives the bits that widening the panel first would give.
struct FrameProduct : Product {
  const std::byte* upper_half = nullptr;  ///< `panel` has the lower.
  std::ptrdiff_t ahead = 0;               ///< It prefetches so many bytes past each read.
};

/// The matrix product for one form of weights.
struct FormKernels {
  std::string_view activations;
  int prepared_group_bytes = 0;  ///< What `prepare` writes for each group_size inputs.
  /// Converts one token, and pads its last group with zeros. Null if the floats are used as they are.
  void (*prepare)(const float* input, int width, std::byte* prepared) = nullptr;
  void (*multiply)(const Product& product) = nullptr;
};

/// The running maximum and denominator of one query's softmax.
struct SoftmaxState {
  float largest = -std::numeric_limits<float>::infinity();
  float total = 0;
};

/// Consecutive tokens of the delta rule on `strip_width` columns of one head's state.
struct StripRun {
  float* state = nullptr;  ///< [key_size][strip_width]
  int key_size = 0;
  bool round_to_bf16 = false;  ///< The state, after each token.
  int tokens = 0;
  std::ptrdiff_t stride = 0;  ///< From one token to the next, for everything below.
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* decays = nullptr;
  const float* rates = nullptr;
  float* values = nullptr;  ///< Replaced by the outputs.
};

struct InstructionSet {
  std::string_view name;
  int panel_width = 0;
  int strip_width = 0;
  bool unsigned_bytes = false;  ///< The codes of int8 are packed with 128 added.

  FormKernels fp32;
  FormKernels bf16;
  FormKernels fp16;
  FormKernels int8;
  FormKernels int4;
  FormKernels affine4;
  FormKernels table4;
  FormKernels split_table4;

  void (*multiply_frames)(const FrameProduct& product) = nullptr;
  float (*sum_of_squares)(const float* input, int count) = nullptr;
  /// input * scale * factors; `factors` may be null.
  void (*scale)(const float* input, float scale, const float* factors, int count, float* output) = nullptr;
  void (*multiply_by_silu)(const float* input, const float* gates, int count, float* output) = nullptr;
  void (*multiply_by_sigmoid)(const float* input, const float* gates, int count, float* output) = nullptr;
  /// bf16 to fp32, from rows that are `input_stride` bytes apart. It prefetches `ahead` bytes past each read.
  void (*widen)(const std::byte* input, std::ptrdiff_t input_stride, Rows output, std::ptrdiff_t ahead) = nullptr;
  /// fp32 to bf16, exactly as BFloat16::from rounds.
  void (*narrow)(const float* input, int count, std::byte* output) = nullptr;
  /// Turns the first `valid` of `count` scores into unnormalised probabilities and the rest into zeros, and returns the
  /// factor by which earlier probabilities shrink. `count` is a multiple of panel_width.
  float (*softmax_step)(float* scores, int valid, int count, SoftmaxState& state) = nullptr;
  /// As the sampler's Exponentials.
  float (*exponentials)(const float* logits, int count, float peak, float temperature, float* weights) = nullptr;
  /// silu(sum over taps of inputs[tap][first + i] * weights[tap * channels + first + i]), for i below `count`.
  void (*convolve)(const float* const* inputs, const float* weights, int taps, int channels, int first, int count,
                   float* output) = nullptr;
  void (*advance_strip)(const StripRun& run) = nullptr;
};

extern const InstructionSet portable_instructions;
#if defined(__x86_64__)
extern const InstructionSet avx2_instructions;
extern const InstructionSet avx512_instructions;
#endif

/// Those that this processor runs, the fastest first.
std::vector<const InstructionSet*> runnable_instruction_sets();

/// Lets a test run a set of its own by name. It is never chosen by default. Not thread-safe.
void add_instruction_set(const InstructionSet& set);

}  // namespace serve::detail
