#pragma once
// cuBLAS, which is loaded when the back end starts. Linked, its half a gigabyte would slow the start of every program,
// and no program would start on a machine that lacks it.

#include <array>
#include <map>
#include <memory>

#include "kernels/cuda/matmul_kernels.hpp"

struct cublasContext;

namespace serve::detail::gpu {

/// The address of one of its functions, or of cuBLASLt's, which it loads. Throws InputError if the library is not
/// installed.
void* cublas_function(const char* name);

class Blas {
 public:
  explicit Blas(Stream& stream);

  /// Of one matrix in bf16. It knows no bias, and no ending `gate`.
  void multiply(const Product& product);

 private:
  struct Gemm;
  struct LtPlan;

  /// Null if cuBLASLt has nothing to suggest.
  const LtPlan* plan_for(const Gemm& gemm);

  Memory workspace_;  ///< Its own would be allocated during a graph's capture.
  std::shared_ptr<cublasContext> handle_;
  std::map<std::array<int, 7>, std::shared_ptr<LtPlan>> plans_;
  cudaStream_t stream_;
};

}  // namespace serve::detail::gpu
