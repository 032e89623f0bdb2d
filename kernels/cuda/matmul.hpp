#pragma once
// Chooses the kernel for each product.

#include <initializer_list>

#include "kernels/cuda/blas.hpp"
#include "kernels/cuda/weights.hpp"

namespace serve::detail::gpu {

/// Projections that share an input, in the order in which they were loaded. Their results lie side by side, each
/// starting on a whole strip.
using Linears = std::initializer_list<const Linear<WeightStore>*>;

class Matmul {
 public:
  Matmul(Stream& stream, bool batch_invariant) : stream_(stream), blas_(stream), batch_invariant_(batch_invariant) {}

  /// Room for weights that are expanded to bf16 before they are multiplied. It must hold any Linears of several.
  void use_scratch(BFloat16* scratch, std::int64_t values) {
    scratch_ = scratch;
    scratch_values_ = values;
  }

  bool is_batch_invariant() const { return batch_invariant_; }
  /// Whether products of so many rows can take part in a SplitNorm.
  bool is_thin(int rows) const { return !batch_invariant_ && rows <= most_thin_rows; }
  /// Whether one kernel can apply the ending `gate`.
  bool can_gate(const Linear<WeightStore>& gate, const Linear<WeightStore>& up, int rows) const {
    return is_thin(rows) && gate.matrix.packed.form == up.matrix.packed.form;
  }

  /// `product` has everything but the matrices.
  void multiply(Linears linears, Product product, const SplitNorm& norm = {});

 private:
  enum class Route { thin, tiled, blas };

  Route route_of(Linears linears, int rows) const;
  PackedMatrix expanded(const Linear<WeightStore>& linear, int first, int count, int scratch_row);
  void run(Route route, const Product& product, const SplitNorm& norm);
  void run_blas(const Product& product);

  Stream& stream_;
  Blas blas_;
  bool batch_invariant_;
  BFloat16* scratch_ = nullptr;
  std::int64_t scratch_values_ = 0;
};

}  // namespace serve::detail::gpu
