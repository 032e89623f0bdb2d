// Takes the place of kernels/cuda/cublas_library.cpp, with the one product that the back end asks for.

#include <map>
#include <numeric>

#include <cublas_v2.h>

#include "kernels/cuda/blas.hpp"
#include "tests/cuda/emulation/emulation.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): cuBLAS's header names it.
struct cublasContext {
  cudaStream_t stream = nullptr;
  bool has_workspace = false;
  bool may_sum_in_bf16 = true;
};

namespace serve::test::emulation {
namespace {

cublasStatus_t create_handle(cublasHandle_t* handle) {
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy_handle(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t handle, void* workspace, std::size_t size) {
  handle->has_workspace = on_device(workspace, size) && reinterpret_cast<std::uintptr_t>(workspace) % 256 == 0;
  return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t set_math_mode(cublasHandle_t handle, cublasMath_t mode) {
  handle->may_sum_in_bf16 = (mode & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0;
  return CUBLAS_STATUS_SUCCESS;
}

const char* status_string(cublasStatus_t /*status*/) { return "an argument is not one that the emulation takes"; }

/// A column-major matrix. Tensor cores are at their fastest only if every column starts on 16 bytes.
bool is_sound(const void* data, int rows, int columns, int leading, std::size_t value_size) {
  const bool aligned = reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && leading * value_size % 16 == 0;
  return aligned && leading >= rows && on_device(data, (std::size_t{1} * leading * (columns - 1) + rows) * value_size);
}

/// The sum is split, and its parts are rounded if that is allowed.
float dot(const BFloat16* left, const BFloat16* right, int count, bool rounds_parts) {
  constexpr int ways = 8;
  float sums[ways] = {};
  for (int i = 0; i < count; i += ways) {
    for (int way = 0; way < ways; ++way) {
      sums[way] += left[i + way].value() * right[i + way].value();
    }
  }
  return std::accumulate(sums, sums + ways, 0.0F, [&](float sum, float part) {
    return rounds_parts ? BFloat16::from(sum + BFloat16::from(part).value()).value() : sum + part;
  });
}

/// c (m x n) = alpha * a^T * b + beta * c, where a is k x m and b is k x n. With a beta of 0, c is not read.
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m, int n, int k,
                    const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                    int ldb, const void* beta, void* c, cudaDataType c_type, int ldc, cublasComputeType_t sums,
                    cublasGemmAlgo_t /*algorithm*/) {
  const bool wide = c_type == CUDA_R_32F;
  const bool known = a_form == CUBLAS_OP_T && b_form == CUBLAS_OP_N && a_type == CUDA_R_16BF && b_type == CUDA_R_16BF &&
                     (wide || c_type == CUDA_R_16BF) && sums == CUBLAS_COMPUTE_32F && k % 8 == 0;
  if (!known || !handle->has_workspace) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!is_sound(a, k, m, lda, 2) || !is_sound(b, k, n, ldb, 2) || !is_sound(c, m, n, ldc, wide ? 4 : 2)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool rounds_parts = !wide && handle->may_sum_in_bf16;
  enqueue(handle->stream, [=, factor = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta)] {
    for (std::int64_t i = 0; i < std::int64_t{m} * n; ++i) {
      const std::int64_t at = i / m * ldc + i % m;
      float value = factor * dot(static_cast<const BFloat16*>(a) + i % m * lda,
                                 static_cast<const BFloat16*>(b) + i / m * ldb, k, rounds_parts);
      if (kept != 0) value += kept * (wide ? static_cast<float*>(c)[at] : static_cast<BFloat16*>(c)[at].value());
      if (wide) static_cast<float*>(c)[at] = value;
      if (!wide) static_cast<BFloat16*>(c)[at] = BFloat16::from(value);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace
}  // namespace serve::test::emulation

void* serve::detail::gpu::cublas_function(const char* name) {
  using namespace test::emulation;
  static const std::map<std::string, void*> functions{{"cublasCreate_v2", reinterpret_cast<void*>(create_handle)},
                                                      {"cublasDestroy_v2", reinterpret_cast<void*>(destroy_handle)},
                                                      {"cublasSetStream_v2", reinterpret_cast<void*>(set_stream)},
                                                      {"cublasSetWorkspace_v2", reinterpret_cast<void*>(set_workspace)},
                                                      {"cublasSetMathMode", reinterpret_cast<void*>(set_math_mode)},
                                                      {"cublasGetStatusString", reinterpret_cast<void*>(status_string)},
                                                      {"cublasGemmEx", reinterpret_cast<void*>(gemm)}};
  return functions.at(name);
}
