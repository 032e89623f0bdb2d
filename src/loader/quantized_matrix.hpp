#pragma once

#include <cstdint>
#include <vector>

#include "src/loader/quantized_layout.hpp"

namespace serve::detail {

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
