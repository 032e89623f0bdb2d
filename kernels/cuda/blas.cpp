#include "kernels/cuda/blas.hpp"

#include <cublas_v2.h>
#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail::gpu {
namespace {

constexpr Bytes blas_workspace = Bytes{32} << 20;  // what the manual recommends from sm_90 on

/// C++ has a second cublasGemmEx, for programs that predate cublasComputeType_t.
using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                              const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                              cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
static_assert(requires { static_cast<GemmEx*>(cublasGemmEx); });

template <class Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(cublas_function(name));
}

void check_blas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const char* cause = find<decltype(cublasGetStatusString)>("cublasGetStatusString")(status);
  throw Error(fmt::format("cuBLAS failed in {}: {}", action, cause));
}

}  // namespace

Blas::Blas(Stream& stream) : workspace_(Memory::on_device(blas_workspace)) {
  cublasHandle_t handle = nullptr;
  check_blas(find<decltype(cublasCreate_v2)>("cublasCreate_v2")(&handle), "starting");
  handle_.reset(handle, find<decltype(cublasDestroy_v2)>("cublasDestroy_v2"));
  // In this order, as setting the stream takes the workspace away.
  check_blas(find<decltype(cublasSetStream_v2)>("cublasSetStream_v2")(handle, stream.handle()), "taking a stream");
  check_blas(find<decltype(cublasSetWorkspace_v2)>("cublasSetWorkspace_v2")(handle, workspace_.data(), blas_workspace),
             "taking a workspace");
  // Otherwise the partial sums of a product that it splits along the inputs may be added in the output's bf16.
  check_blas(
      find<decltype(cublasSetMathMode)>("cublasSetMathMode")(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
      "choosing sums in fp32");
}

/// To cuBLAS, which is column-major, our row-major arrays are their transposes: it computes matrix * input^T.
void Blas::multiply(const Product& product) {
  static auto* const gemm = find<GemmEx>("cublasGemmEx");
  const PackedMatrix& matrix = product.matrices[0];
  const int inputs = matrix.patches * patch_inputs;
  const bool narrow = product.ending == Ending::store;
  void* output = narrow ? static_cast<void*>(product.output.data + matrix.column)
                        : static_cast<void*>(product.wide_output.data + matrix.column);
  const float one = 1;
  const float kept = product.ending == Ending::add ? 1 : 0;
  check_blas(gemm(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, matrix.strips() * strip_outputs, product.rows, inputs, &one,
                  matrix.data, CUDA_R_16BF, inputs, product.input.data, CUDA_R_16BF, product.input.stride, &kept,
                  output, narrow ? CUDA_R_16BF : CUDA_R_32F,
                  narrow ? product.output.stride : product.wide_output.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
             "a matrix product");
}

}  // namespace serve::detail::gpu
