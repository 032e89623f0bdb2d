#include "kernels/cuda/blas.hpp"

#include <vector>

#include <cublasLt.h>
#include <cublas_v2.h>
#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "kernels/cuda/tuning.hpp"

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

using LtLayout = std::shared_ptr<cublasLtMatrixLayoutOpaque_t>;

LtLayout lt_layout(cudaDataType type, int rows, int columns, int leading) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(
      find<decltype(cublasLtMatrixLayoutCreate)>("cublasLtMatrixLayoutCreate")(&layout, type, rows, columns, leading),
      "describing a matrix");
  return {layout, find<decltype(cublasLtMatrixLayoutDestroy)>("cublasLtMatrixLayoutDestroy")};
}

std::shared_ptr<cublasLtMatmulDescOpaque_t> lt_operation() {
  cublasLtMatmulDesc_t made = nullptr;
  check_blas(
      find<decltype(cublasLtMatmulDescCreate)>("cublasLtMatmulDescCreate")(&made, CUBLAS_COMPUTE_32F, CUDA_R_32F),
      "describing a product");
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation(
      made, find<decltype(cublasLtMatmulDescDestroy)>("cublasLtMatmulDescDestroy"));
  const cublasOperation_t transposed = CUBLAS_OP_T;
  check_blas(find<decltype(cublasLtMatmulDescSetAttribute)>("cublasLtMatmulDescSetAttribute")(
                 made, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed),
             "describing a product");
  return operation;
}

std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> lt_preference() {
  cublasLtMatmulPreference_t made = nullptr;
  check_blas(find<decltype(cublasLtMatmulPreferenceCreate)>("cublasLtMatmulPreferenceCreate")(&made), "taking wishes");
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference(
      made, find<decltype(cublasLtMatmulPreferenceDestroy)>("cublasLtMatmulPreferenceDestroy"));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(find<decltype(cublasLtMatmulPreferenceSetAttribute)>("cublasLtMatmulPreferenceSetAttribute")(
                   made, attribute, &value, sizeof value),
               "taking wishes");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{blas_workspace});
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // It would count on 256 bytes, and a product's columns start on a strip.
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, std::uint32_t{16});
  }
  return preference;
}

/// A handle of cuBLAS holds one of cuBLASLt, and is documented to serve as one.
cublasLtHandle_t lt_handle(cublasHandle_t handle) { return reinterpret_cast<cublasLtHandle_t>(handle); }

}  // namespace

/// To cuBLAS, which is column-major, our row-major arrays are their transposes: it computes matrix * input^T.
struct Blas::Gemm {
  int outputs;
  int rows;
  int inputs;
  int input_stride;
  int output_stride;
  cudaDataType output_type;
};

struct Blas::LtPlan {
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
  LtLayout weights;
  LtLayout input;
  LtLayout output;
  cublasLtMatmulAlgo_t algorithm{};
};

Blas::Blas(Stream& stream) : workspace_(Memory::on_device(blas_workspace)), stream_(stream.handle()) {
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

const Blas::LtPlan* Blas::plan_for(const Gemm& gemm) {
  const int choice = tuning().blas_lt_choice;
  if (choice == 0) return nullptr;
  const auto [place, is_new] = plans_.try_emplace(
      {gemm.outputs, gemm.rows, gemm.inputs, gemm.input_stride, gemm.output_stride, gemm.output_type, choice});
  if (!is_new) return place->second.get();
  LtPlan plan{lt_operation(), lt_layout(CUDA_R_16BF, gemm.inputs, gemm.outputs, gemm.inputs),
              lt_layout(CUDA_R_16BF, gemm.inputs, gemm.rows, gemm.input_stride),
              lt_layout(gemm.output_type, gemm.outputs, gemm.rows, gemm.output_stride)};
  std::vector<cublasLtMatmulHeuristicResult_t> suggestions(choice);
  int count = 0;
  const cublasStatus_t status = find<decltype(cublasLtMatmulAlgoGetHeuristic)>("cublasLtMatmulAlgoGetHeuristic")(
      lt_handle(handle_.get()), plan.operation.get(), plan.weights.get(), plan.input.get(), plan.output.get(),
      plan.output.get(), lt_preference().get(), choice, suggestions.data(), &count);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_blas(status, "suggesting an algorithm");
  if (count == 0) return nullptr;
  plan.algorithm = suggestions[count - 1].algo;
  place->second = std::make_shared<LtPlan>(std::move(plan));
  return place->second.get();
}

void Blas::multiply(const Product& product) {
  const PackedMatrix& matrix = product.matrices[0];
  const bool narrow = product.ending == Ending::store;
  void* output = narrow ? static_cast<void*>(product.output.data + matrix.column)
                        : static_cast<void*>(product.wide_output.data + matrix.column);
  const Gemm gemm{.outputs = matrix.strips() * strip_outputs,
                  .rows = product.rows,
                  .inputs = matrix.patches * patch_inputs,
                  .input_stride = product.input.stride,
                  .output_stride = narrow ? product.output.stride : product.wide_output.stride,
                  .output_type = narrow ? CUDA_R_16BF : CUDA_R_32F};
  const float one = 1;
  const float kept = product.ending == Ending::add ? 1 : 0;
  if (const LtPlan* plan = plan_for(gemm)) {
    static auto* const lt_matmul = find<decltype(cublasLtMatmul)>("cublasLtMatmul");
    return check_blas(lt_matmul(lt_handle(handle_.get()), plan->operation.get(), &one, matrix.data, plan->weights.get(),
                                product.input.data, plan->input.get(), &kept, output, plan->output.get(), output,
                                plan->output.get(), &plan->algorithm, workspace_.data(), blas_workspace, stream_),
                      "a matrix product");
  }
  static auto* const gemm_ex = find<GemmEx>("cublasGemmEx");
  check_blas(gemm_ex(handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, gemm.outputs, gemm.rows, gemm.inputs, &one, matrix.data,
                     CUDA_R_16BF, gemm.inputs, product.input.data, CUDA_R_16BF, gemm.input_stride, &kept, output,
                     gemm.output_type, gemm.output_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
             "a matrix product");
}

}  // namespace serve::detail::gpu
