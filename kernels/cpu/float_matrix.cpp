#include <algorithm>
#include <vector>

#include <Eigen/Cholesky>

#include <serve/core/error.hpp>
#include <serve/quant/float_matrix.hpp>

#include "kernels/cpu/row_operations.hpp"

namespace serve {
namespace {

void check_part(int first, int count, int size) {
  if (first < 0 || count < 0 || count > size - first) throw Error("a part of a FloatMatrix reaches outside it");
}

}  // namespace

FloatMatrix::FloatMatrix(int height, int width) : height_(height), width_(width), stride_(width) {
  const auto values = std::make_shared<std::vector<float>>(height * stride_);
  data_ = values->data();
  owner_ = values;
}

FloatMatrix FloatMatrix::rows(int first, int count) const {
  check_part(first, count, height_);
  FloatMatrix part = *this;
  part.data_ += first * stride_;
  part.height_ = count;
  return part;
}

FloatMatrix FloatMatrix::columns(int first, int count) const {
  check_part(first, count, width_);
  FloatMatrix part = *this;
  part.data_ += first;
  part.width_ = count;
  return part;
}

FloatMatrix FloatMatrix::clone() const {
  FloatMatrix copy(height_, width_);
  detail::copy_rows(detail::as_rows(*this), detail::as_rows(copy));
  return copy;
}

void add_product(const FloatMatrix& left, const FloatMatrix& right, const FloatMatrix& sums) {
  using detail::Rows;
  if (left.width() != right.height() || left.height() != sums.height() || right.width() != sums.width()) {
    throw Error("add_product was given matrices whose sizes do not match");
  }
  constexpr int most_depth = 256;  // A panel of this depth stays in the first cache.
  static const detail::InstructionSet& set = *detail::runnable_instruction_sets().front();
  const int width = set.panel_width;
  std::vector<float> panel_values(std::min(most_depth, left.width()) * width);
  std::vector<float> edge_values(sums.height() * width);
  for (int depth = 0; depth < left.width(); depth += most_depth) {
    const Rows panel{panel_values.data(), std::min(most_depth, left.width() - depth), width, width};
    const Rows inputs = detail::as_rows(left).columns(depth, panel.count);
    for (int first = 0; first < sums.width(); first += width) {
      const Rows target = detail::as_rows(sums).columns(first, std::min(width, sums.width() - first));
      detail::copy_rows(detail::as_rows(right).slice(depth, panel.count).columns(first, target.width), panel);
      // The kernel writes a whole panel's width, so a ragged edge goes by way of a copy.
      const bool ragged = target.width < width;
      const Rows edge{edge_values.data(), target.count, target.width, width};
      if (ragged) detail::copy_rows(target, edge);
      detail::Product product = detail::product_of(inputs, panel, ragged ? edge : target);
      product.accumulate = true;
      set.fp32.multiply(product);
      if (ragged) detail::copy_rows(edge, target);
    }
  }
}

bool cholesky(const FloatMatrix& matrix) {
  if (matrix.height() != matrix.width()) throw Error("cholesky was given a matrix that is not square");
  using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const detail::Rows rows = detail::as_rows(matrix);
  Eigen::Map<RowMajor, 0, Eigen::OuterStride<>> values(rows.data, rows.count, rows.width,
                                                       Eigen::OuterStride<>(rows.stride));
  const Eigen::LLT<Eigen::Ref<RowMajor>> in_place(values);
  for (int row = 0; row < rows.count; ++row) {
    std::fill(rows[row] + row + 1, rows[row] + rows.width, 0.0F);
  }
  return in_place.info() == Eigen::Success && values.diagonal().allFinite();
}

}  // namespace serve
