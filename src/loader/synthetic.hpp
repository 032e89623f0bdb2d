#pragma once
// Weights made up from a seed. A value depends only on the seed, the tensor's name and its place in the tensor.
//
// A matrix is defined as 8-bit codes with a scale for each group, whose upper four bits are drawn apart from the rest.
// So each packed form is written directly, with no search for scales, and all are roundings of the same model.

#include <cstddef>
#include <cstdint>
#include <vector>

#include <serve/model/tensors.hpp>
#include <serve/quant/forms.hpp>

namespace serve::detail {

/// A tensor that has no role: norms, biases, taps and rates, sized so that a model of any depth stays lively.
std::vector<float> synthetic_vector(const ModelShape& shape, const TensorSpec& tensor, std::uint64_t seed);

class SyntheticMatrix {
 public:
  SyntheticMatrix(const TensorSpec& tensor, std::uint64_t seed);

  void write_floats(int row, float* values) const;
  void write_int8(int row, std::byte* groups) const;
  void write_int4(int row, std::byte* groups) const;

 private:
  std::uint64_t draw(int row, int group, int index) const;
  Int4Group coarse(int row, int group) const;
  Int8Group fine(int row, int group) const;

  std::uint64_t stream_;
  int width_;
  int groups_;
  Float16 scale_;  ///< Of the 4-bit codes, before each group varies it.
};

}  // namespace serve::detail
