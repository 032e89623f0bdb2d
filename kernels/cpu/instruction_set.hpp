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

#include <serve/quant/cache_forms.hpp>
#include <serve/quant/forms.hpp>
#include <serve/quant/state_forms.hpp>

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

/// Attention's products with both sides in bf16. A lane holds a pair of them: two consecutive numbers of the depth.
/// All are null where the processor has no such product.
struct PairKernels {
  /// Joins two rows of bf16 into one of pairs, with zeros for a null `upper`. It prefetches `ahead` bytes past each
  /// read.
  void (*join)(const std::byte* lower, const std::byte* upper, int count, float* pairs, std::ptrdiff_t ahead) = nullptr;
  /// Inputs and panel are pairs, and so is the unit of the depth.
  void (*multiply)(const Product& product) = nullptr;
  /// The inputs are pairs, and the panel's rows are joined as they are read. It gives the same bits.
  void (*multiply_frames)(const FrameProduct& product) = nullptr;
};

/// What is multiplied in bf16 where the processor can.
struct Bf16Kernels {
  FormKernels bf16;
  FormKernels fp8;
  PairKernels pairs;
};

/// Some rows of groups in a packed form of keys and values: tokens in groups of channels, or the other way round.
struct GroupRows {
  static constexpr int most = 64;

  /// Past `count`, and up to a whole panel, the last is repeated.
  const std::byte* rows[most];
  const std::byte* ahead[most];  ///< Rows that will be wanted next, which are prefetched meanwhile.
  int count = 0;
  int groups = 0;                   ///< In a row.
  std::ptrdiff_t group_stride = 0;  ///< In bytes, for the integer forms.
  float scale = 1;                  ///< Of all values, in a Float8Group.
  ByteCodebook codebook;
  float* scratch = nullptr;  ///< For 2 * most * groups floats.
};

/// Attention's two products on the codes of one form. What meets integer codes is rounded to 16 bits.
struct CacheKernels {
  /// Converts `groups` groups of floats for `dot`, in no more bytes. Null if they are used as they are.
  void (*prepare)(const float* input, int groups, float* prepared) = nullptr;
  /// products[input][row] = inputs[input][:] . rows[row][:], for whole panels of rows.
  void (*dot)(const GroupRows& rows, Rows inputs, Rows products) = nullptr;
  /// sums[input][:] += weights[input][row] * rows[row][:]. The weights are padded with zeros to a whole panel.
  void (*mix)(const GroupRows& rows, Rows weights, Rows sums) = nullptr;
};

/// The running maximum and denominator of one query's softmax.
struct SoftmaxState {
  float largest = -std::numeric_limits<float>::infinity();
  float total = 0;
};

/// One or more consecutive tokens of the delta rule on `strip_width` columns of one head's state.
struct StripRun {
  std::byte* state = nullptr;  ///< As StateFormat lays a strip out.
  int key_size = 0;
  int tokens = 0;
  std::ptrdiff_t stride = 0;  ///< From one token to the next, for everything below.
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* decays = nullptr;
  const float* rates = nullptr;
  float* values = nullptr;  ///< Replaced by the outputs.

  // For an IntegerColumn.
  Rounding rounding = Rounding::nearest;
  Site site;                 ///< Of the strip's first tile, at the first token.
  int value_size = 0;        ///< The columns of the whole matrix.
  float* scratch = nullptr;  ///< For twice a strip in fp32.
};

/// The same on all the strips of a head whose state is written once in `period` tokens. Its keys are whole groups.
struct DeferredRun : StripRun {
  int period = 1;
  int waiting = 0;               ///< So many tokens before the first have their key, decay and corrections given.
  float* corrections = nullptr;  ///< Of the run's own tokens they are written.
};

/// The delta rule for one form of state.
struct StateLoops {
  void (*advance)(const StripRun& run) = nullptr;
  void (*advance_deferred)(const DeferredRun& run) = nullptr;
};

struct InstructionSet {
  std::string_view name;
  int panel_width = 0;
  int strip_width = 0;
  bool unsigned_bytes = false;  ///< The codes of int8 are packed with 128 added.

  FormKernels fp32;
  FormKernels bf16;
  FormKernels fp16;
  FormKernels fp8;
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
  /// Copies each row of `from` into a column of `to`.
  void (*transpose)(Rows from, Rows to) = nullptr;
  /// fp32 to bf16, exactly as BFloat16::from rounds.
  void (*narrow)(const float* input, int count, std::byte* output) = nullptr;
  /// Turns the first `valid[query]` scores of each query into unnormalised probabilities and the rest into zeros, and
  /// gives the factors by which earlier probabilities shrink. The width is a multiple of panel_width.
  void (*softmax_step)(Rows scores, const int* valid, SoftmaxState* states, float* shrinks) = nullptr;
  /// As the sampler's Exponentials.
  float (*exponentials)(const float* logits, int count, float peak, float temperature, float* weights) = nullptr;
  /// silu(sum over taps of inputs[tap][i] * weights[tap * count + i]).
  void (*convolve)(const float* const* inputs, const float* weights, int taps, int count, float* output) = nullptr;

  PairKernels pairs;
  CacheKernels cache[cache_form_count];  ///< By CacheForm.
  CacheKernels summaries;                ///< Only `dot`, with groups of bf16.

  StateLoops fp32_state;
  StateLoops bf16_state;
  StateLoops integer_states[3];  ///< Of 4, 8 and 12 bits.
};

extern const InstructionSet portable_instructions;
#if defined(__x86_64__)
extern const InstructionSet avx2_instructions;
extern const InstructionSet avx_vnni_instructions;
extern const InstructionSet avx512_vnni_instructions;
extern const Bf16Kernels avx512_bf16_kernels;
#endif

InstructionSet with_bf16_kernels(InstructionSet set, std::string_view name, const Bf16Kernels& kernels);

struct ProcessorFeatures {
  bool avx2 = false;
  bool avx_vnni = false;
  bool avx512 = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;  ///< With VNNI.
};

ProcessorFeatures processor_features();

/// Those that a processor runs, the fastest first.
std::vector<const InstructionSet*> runnable_instruction_sets(const ProcessorFeatures& features = processor_features());

/// Lets a test run a set of its own by name. It is never chosen by default. Not thread-safe.
void add_instruction_set(const InstructionSet& set);

}  // namespace serve::detail
