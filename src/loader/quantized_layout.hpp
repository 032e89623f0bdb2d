#pragma once
// Where a quantized matrix's numbers lie in a checkpoint. Every supported format comes down to
//
//   weight[output][input] = scale[band][group] * (code[output][input] - zero[band][group])
//
// where a band is some consecutive outputs, and a group some inputs. Codes in FP8 and FP4 have no zero point.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <serve/model/tensors.hpp>

#include "src/loader/model_files.hpp"
#include "src/loader/safetensors.hpp"

namespace serve::detail {

/// A tensor read as a table of small whole numbers, by output (or band of outputs) and by input (or group of inputs).
/// They fill its 32-bit words from the lowest bit up, with no gaps, so one of 3 bits may lie in two words.
struct PackedTable {
  NamedTensor source;
  int bits = 8;
  bool inputs_first = false;     ///< The tensor's first index goes with the inputs.
  bool along_outputs = false;    ///< Neighbours in a word are of neighbouring outputs, and not inputs.
  bool interleaved = false;      ///< AWQ's order within a word: 0 2 4 6 1 3 5 7.
  bool twos_complement = false;  ///< Signed bytes, which are read with 128 added, as the others are stored.
};

/// Looks numbers up in the bytes of a PackedTable.
class TableReader {
 public:
  TableReader(const PackedTable& table, const std::byte* bytes)
      : bytes_(reinterpret_cast<const std::uint8_t*>(bytes)),
        bits_(table.bits),
        along_outputs_(table.along_outputs),
        interleaved_(table.interleaved),
        flipped_(table.twos_complement ? 0x80 : 0) {
    const StoredTensor& tensor = *table.source.tensor;
    const std::size_t tensor_row = tensor.bytes / (tensor.dims.empty() ? 1 : tensor.dims[0]);
    const bool words_are_adjacent = table.inputs_first == table.along_outputs;
    line_stride_ = words_are_adjacent ? tensor_row : word;
    word_stride_ = words_are_adjacent ? word : tensor_row;
  }

  int at(int output, int input) const {
    const std::uint8_t* line = bytes_ + (along_outputs_ ? input : output) * line_stride_;
    std::size_t index = along_outputs_ ? output : input;
    if (interleaved_) index = index / 8 * 8 + index % 2 * 4 + index % 8 / 2;
    const std::size_t bit = index * bits_;
    const auto byte = [&](std::size_t number) -> int { return line[number / word * word_stride_ + number % word]; };
    int window = byte(bit / 8);
    if (bit % 8 + bits_ > 8) window |= byte(bit / 8 + 1) << 8;
    return (window >> bit % 8 & ((1 << bits_) - 1)) ^ flipped_;
  }

 private:
  static constexpr std::size_t word = 4;

  const std::uint8_t* bytes_;
  int bits_;
  bool along_outputs_;
  bool interleaved_;
  int flipped_;
  std::size_t line_stride_ = 0;  ///< In bytes. A line is the numbers that are packed one after another.
  std::size_t word_stride_ = 0;
};

struct QuantizedLayout {
  std::string method;
  int outputs = 0;
  int inputs = 0;
  StoredFormat::Codes kind = StoredFormat::Codes::integer;
  PackedTable codes;

  NamedTensor scales;
  bool scales_inputs_first = false;
  int bands = 1;
  int groups = 1;
  int band_height = 1;
  int group_width = 1;

  std::optional<PackedTable> zeros;  ///< Without them, each is the middle of the codes' range.
  bool zeros_less_one = false;
  bool said_symmetric = false;
  std::optional<NamedTensor> group_of_input;  ///< With it, a group's inputs need not be consecutive ("act-order").
  std::optional<NamedTensor> divisor;         ///< One number, by which every scale is divided.
  Bytes bytes = 0;                            ///< Of all these tensors.
};

/// Takes a matrix's tensors out of `unclaimed` if it is stored quantized, and leaves them if not. The format is told
/// from their names, types and shapes alone. Throws InputError, naming a tensor, if they fit none.
std::optional<QuantizedLayout> claim_quantized(const TensorSpec& matrix, NamedTensors& unclaimed,
                                               const QuantizationConfig& config);

/// A quantized matrix of a checkpoint, mapped for as long as this lives. Safe on several threads at once.
class QuantizedMatrix {
 public:
  /// The layout must outlive it. Throws InputError, naming the tensor, for a scale or an index that cannot be right.
  explicit QuantizedMatrix(const QuantizedLayout& layout);

  /// With the fastest form that holds these very numbers.
  StoredFormat format() const;

  /// Whether its zero points are not the ones that its layout spells.
  bool was_recentred() const { return recentred_; }

  /// Writes whole rows. A weight is the product of its scale and its code in fp32.
  void read_floats(int first_row, int rows, float* values) const;
  /// Writes whole rows as blocks of 32 inputs that decode to the same floats. `format` is this matrix's, and has a
  /// scale.
  void read_blocks(const StoredFormat& format, int first_row, int rows, std::byte* blocks) const;

 private:
  void read_scales();
  void read_zeros();
  void read_groups_of_inputs();
  template <class Action>
  void for_each_run(int first_row, int rows, const Action& action) const;

  std::size_t place_of(int row, int input) const;
  int middle() const { return 1 << (layout_.codes.bits - 1); }
  bool symmetric() const;
  /// Whether every so many consecutive inputs have one scale and one zero point.
  bool groups_span(int inputs) const;
  bool scales_fit_half(float factor) const;
  void choose_integer_form(StoredFormat& format) const;
  void choose_table_form(Form form, StoredFormat& format) const;
  std::string name() const;

  const QuantizedLayout& layout_;
  FileWindow codes_;
  std::vector<float> scales_;         ///< [band][group]
  std::vector<std::int16_t> zeros_;   ///< The same, in the codes' unsigned numbering.
  std::vector<std::int32_t> groups_;  ///< By input.
  bool reordered_ = false;
  bool recentred_ = false;
  float unit_ = 1;  ///< 1 over the layout's divisor.
};

}  // namespace serve::detail
