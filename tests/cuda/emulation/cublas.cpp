// Takes the place of kernels/cuda/cublas_library.cpp, with the one product that the back end asks for.

#include <map>
#include <numeric>

#include <cublasLt.h>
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

// cuBLASLt's descriptors are arrays of words. Here they hold the arguments that made them, and then an attribute.

template <class Descriptor, class... Arguments>
cublasStatus_t create_descriptor(Descriptor** made, Arguments... arguments) {
  *made = new Descriptor{{static_cast<std::uint64_t>(arguments)...}};
  return CUBLAS_STATUS_SUCCESS;
}

template <class Descriptor>
cublasStatus_t destroy_descriptor(Descriptor* descriptor) {
  delete descriptor;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_operation(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                             const void* value, std::size_t size) {
  if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || size != sizeof(std::int32_t)) return CUBLAS_STATUS_INVALID_VALUE;
  operation->data[2] = *static_cast<const std::int32_t*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

/// Of the wishes it keeps only that for sums in fp32.
cublasStatus_t set_preference(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
                              const void* value, std::size_t size) {
  if (size != (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    preference->data[0] = *static_cast<const std::uint32_t*>(value) == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE ? 1 : 0;
  }
  return CUBLAS_STATUS_SUCCESS;
}

/// It has two algorithms, and none for a product of 33 rows.
cublasStatus_t suggest(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/, cublasLtMatrixLayout_t /*a*/,
                       cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                       cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results,
                       int* count) {
  if (b->data[2] == 33) return CUBLAS_STATUS_NOT_SUPPORTED;
  *count = std::min(wanted, 2);
  std::fill_n(results, *count, cublasLtMatmulHeuristicResult_t{.algo = {{preference->data[0], 1}}});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t lt_matmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                         cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                         const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                         cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                         std::size_t workspace_bytes, cudaStream_t stream) {
  const auto type = [](cublasLtMatrixLayout_t layout) { return static_cast<cudaDataType>(layout->data[0]); };
  const auto rows = [](cublasLtMatrixLayout_t layout) { return static_cast<int>(layout->data[1]); };
  const auto columns = [](cublasLtMatrixLayout_t layout) { return static_cast<int>(layout->data[2]); };
  const auto leading = [](cublasLtMatrixLayout_t layout) { return static_cast<int>(layout->data[3]); };
  if (c != d || c_layout != d_layout || algorithm->data[1] != 1 || rows(a_layout) != rows(b_layout) ||
      columns(a_layout) != rows(d_layout) || columns(b_layout) != columns(d_layout)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  cublasContext context{stream, on_device(workspace, workspace_bytes), algorithm->data[0] == 0};
  return gemm(&context, static_cast<cublasOperation_t>(operation->data[2]), CUBLAS_OP_N, rows(d_layout),
              columns(d_layout), rows(a_layout), alpha, a, type(a_layout), leading(a_layout), b, type(b_layout),
              leading(b_layout), beta, d, type(d_layout), leading(d_layout),
              static_cast<cublasComputeType_t>(operation->data[0]), CUBLAS_GEMM_DEFAULT);
}

/// It has to have the type that the real header declares.
template <class Function>
void* standing_in(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace
}  // namespace serve::test::emulation

void* serve::detail::gpu::cublas_function(const char* name) {
  using namespace test::emulation;
  static const std::map<std::string, void*> functions{
      {"cublasCreate_v2", reinterpret_cast<void*>(create_handle)},
      {"cublasDestroy_v2", reinterpret_cast<void*>(destroy_handle)},
      {"cublasSetStream_v2", reinterpret_cast<void*>(set_stream)},
      {"cublasSetWorkspace_v2", reinterpret_cast<void*>(set_workspace)},
      {"cublasSetMathMode", reinterpret_cast<void*>(set_math_mode)},
      {"cublasGetStatusString", reinterpret_cast<void*>(status_string)},
      {"cublasGemmEx", reinterpret_cast<void*>(gemm)},
      {"cublasLtMatrixLayoutCreate", standing_in<decltype(cublasLtMatrixLayoutCreate)>(create_descriptor)},
      {"cublasLtMatrixLayoutDestroy", standing_in<decltype(cublasLtMatrixLayoutDestroy)>(destroy_descriptor)},
      {"cublasLtMatmulDescCreate", standing_in<decltype(cublasLtMatmulDescCreate)>(create_descriptor)},
      {"cublasLtMatmulDescDestroy", standing_in<decltype(cublasLtMatmulDescDestroy)>(destroy_descriptor)},
      {"cublasLtMatmulDescSetAttribute", standing_in<decltype(cublasLtMatmulDescSetAttribute)>(set_operation)},
      {"cublasLtMatmulPreferenceCreate", standing_in<decltype(cublasLtMatmulPreferenceCreate)>(create_descriptor)},
      {"cublasLtMatmulPreferenceDestroy", standing_in<decltype(cublasLtMatmulPreferenceDestroy)>(destroy_descriptor)},
      {"cublasLtMatmulPreferenceSetAttribute",
       standing_in<decltype(cublasLtMatmulPreferenceSetAttribute)>(set_preference)},
      {"cublasLtMatmulAlgoGetHeuristic", standing_in<decltype(cublasLtMatmulAlgoGetHeuristic)>(suggest)},
      {"cublasLtMatmul", standing_in<decltype(cublasLtMatmul)>(lt_matmul)}};
  return functions.at(name);
}
