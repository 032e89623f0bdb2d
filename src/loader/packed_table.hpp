#pragma once

#include <cstddef>
#include <cstdint>

#include "src/loader/named_tensor.hpp"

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

}  // namespace serve::detail
