#pragma once
// The little linear algebra that a quantizer needs, with no library in its header.

#include <cstddef>
#include <memory>

namespace serve {

/// Row-major floats. Copies and parts share their values, as spans do, and keep them alive; `clone` makes new ones.
class FloatMatrix {
 public:
  FloatMatrix() = default;
  /// Of zeros.
  FloatMatrix(int height, int width);

  int height() const { return height_; }
  int width() const { return width_; }
  float* operator[](int row) const { return data_ + row * stride_; }

  FloatMatrix rows(int first, int count) const;
  FloatMatrix columns(int first, int count) const;
  FloatMatrix clone() const;

 private:
  std::shared_ptr<void> owner_;
  float* data_ = nullptr;
  int height_ = 0;
  int width_ = 0;
  std::ptrdiff_t stride_ = 0;
};

/// sums += left * right, on the calling thread, with the `cpu` back end's kernels.
void add_product(const FloatMatrix& left, const FloatMatrix& right, const FloatMatrix& sums);

/// Overwrites a symmetric matrix with the lower triangular L for which it equals L * transpose(L).
/// False if it is not positive definite.
[[nodiscard]] bool cholesky(const FloatMatrix& matrix);

}  // namespace serve
