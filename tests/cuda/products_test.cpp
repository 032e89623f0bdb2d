// Every way to multiply, and the kernels around a product, against `reference`.

#include "tests/cuda/twins.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(products)

/// On either side of each change of kernel: one octet or two, thin or tiled, each tiling, and expansion for cuBLAS.
const std::vector<int> row_counts = {1, 5, 8, 9, 16, 17, 33, 70, 257};

ModelShape mlp_of(int hidden, int intermediate) {
  ModelShape shape = ragged_heads();
  shape.hidden = hidden;
  edit_each<MlpShape>(shape, [&](MlpShape& mlp) { mlp.intermediate = intermediate; });
  shape.vocabulary = 531;  // Several panels, where the head has to be expanded.
  edit_each<MlpShape>(shape, [](MlpShape& mlp) { mlp.bias = true; });
  return shape;
}

/// The head's results stay in fp32, so with small integer codes only the order of the sums differs.
void check_head(Twins& twins, const std::vector<int>& counts, bool exact) {
  const ModelShape& shape = twins.model.shape;
  Table input = Table::random(1, counts.back(), shape.hidden);
  Table expected(counts.back(), shape.vocabulary);
  twins.reference.project(input.rows(), {{twins.weights.head, expected.rows()}});
  twins.upload(input, twins.work.normalised);
  const int stride = gpu::padded(shape.vocabulary, gpu::strip_outputs);
  for (const int rows : counts) {
    const gpu::Memory memory = gpu::Memory::on_device(Bytes{rows} * stride * Bytes{sizeof(float)});
    const gpu::RowView<float> logits{memory.data<float>(), stride};
    twins.matmul.multiply(
        {&twins.device.weights.head},
        {.input = twins.work.normalised, .rows = rows, .ending = gpu::Ending::store_fp32, .wide_output = logits});
    BOOST_TEST_INFO(rows << " rows");
    BOOST_TEST(rows_agree(twins.download(logits, rows, shape.vocabulary), expected,
                          exact && rows <= std::min(256, gpu::tuning().most_tiled_rows) ? 1e-5 : one_rounding));
  }
}

/// The down projection, the norm, and then gate and up: the way through which a thin product splits the norm.
void check_mlp(Twins& twins, const std::vector<int>& counts) {
  const ModelShape& shape = twins.model.shape;
  const auto& layer = twins.weights.layers[0];
  Table input = Table::random(2, counts.back(), shape.mlp().intermediate);
  const Table residual = Table::random(3, counts.back(), shape.hidden);
  Table sum = residual;
  Table normalised(counts.back(), shape.hidden);
  Table inner(counts.back(), shape.mlp().intermediate);
  twins.reference.project_and_add(input.rows(), layer.down, sum.rows());
  twins.reference.normalise(sum.rows(), layer.mlp_norm, normalised.rows());
  twins.reference.project_gated(normalised.rows(), layer.gate, layer.up, inner.rows());

  const auto& on_device = twins.device.weights.layers[0];
  for (const int rows : counts) {
    twins.upload(input, twins.work.inner);
    twins.upload(residual, twins.work.residual);
    gpu::Forward forward(twins.stream, twins.matmul, twins.device, twins.pool, twins.work, {.rows = rows});
    forward.add(twins.work.inner, on_device.down, on_device.mlp_norm.data());
    forward.mlp(on_device);
    BOOST_TEST_INFO_SCOPE(rows << " rows");
    BOOST_TEST(rows_agree(twins.download(twins.work.residual, rows, shape.hidden), sum, one_rounding));
    BOOST_TEST(rows_agree(twins.download(twins.work.inner, rows, shape.mlp().intermediate), inner, 4 * one_rounding));
  }
}

BOOST_AUTO_TEST_CASE(every_form_at_ragged_sizes) {
  for (const std::string scheme : {"bf16", "int8", "int4", "int4-asym", "nf4", "nvfp4", "fp8", "fp16", "free-form"}) {
    BOOST_TEST_INFO_SCOPE(scheme);
    Twins twins(mlp_of(136, 72), scheme);
    check_head(twins, row_counts, scheme == "bf16" || scheme == "int8" || scheme == "int4");
    check_mlp(twins, row_counts);
  }
}

/// The deep product takes every warp round its ring several times, and in the shallow one some have no patch at all.
BOOST_AUTO_TEST_CASE(every_form_through_every_ring) {
  for (const std::string scheme : {"bf16", "int8", "int4", "int4-asym", "nf4", "nvfp4", "fp8"}) {
    Twins twins(mlp_of(72, 2440), scheme);
    for (const char* variant : {"bf16_ring_bytes=4096,packed_ring_bytes=4096",
                                "bf16_ring_bytes=6144,packed_ring_bytes=6144,thin_occupancy_percent=50"}) {
      const TuningScope scope(variant);
      BOOST_TEST_INFO_SCOPE(scheme << ", " << variant);
      check_head(twins, {1, 16}, scheme == "bf16" || scheme == "int8" || scheme == "int4");
      check_mlp(twins, {3, 9});
    }
  }
}

BOOST_AUTO_TEST_CASE(every_choice_of_cublas_lt) {
  for (const char* variant : {"blas_lt_choice=1", "blas_lt_choice=3"}) {
    const TuningScope scope(variant);
    BOOST_TEST_INFO_SCOPE(variant);
    Twins twins(mlp_of(136, 72), "bf16");
    check_head(twins, {17, 33, 70}, true);
    check_mlp(twins, {17, 33, 70});
  }
}

BOOST_AUTO_TEST_CASE(the_widths_of_the_4b) {
  for (const std::string scheme : {"bf16", "int4"}) {
    BOOST_TEST_INFO_SCOPE(scheme);
    const std::vector<int> counts = on_real_gpu() ? std::vector{1, 16, 24, 40, 64, 100} : std::vector{2, 19};
    Twins wide(mlp_of(2560, on_real_gpu() ? 9216 : 40), scheme);
    check_head(wide, counts, true);
    check_mlp(wide, counts);
    Twins deep(mlp_of(40, 9216), scheme);
    check_mlp(deep, counts);
  }
}

/// 257 - 256 is 1 in fp32, and 0 if the 257 passes through bf16.
BOOST_AUTO_TEST_CASE(cublas_sums_in_fp32_when_its_output_is_bf16) {
  constexpr int depth = 16384;
  constexpr int side = 16;
  std::vector<BFloat16> values(2 * side * depth, BFloat16::from(1));
  for (int output = 0; output < side; ++output) {
    BFloat16* weights = &values[output * depth];
    std::fill_n(weights, depth, BFloat16{});
    weights[0] = BFloat16::from(256);
    weights[8] = BFloat16::from(1);
    weights[depth - 1] = BFloat16::from(-256);
  }
  const auto operands = gpu::Memory::copy_of(values.data(), std::ssize(values) * Bytes{sizeof(BFloat16)});
  Twins twins(mlp_of(40, 40), "bf16");
  gpu::Blas blas(twins.stream);
  for (const char* variant : {"blas_lt_choice=0", "blas_lt_choice=1"}) {
    const TuningScope scope(variant);
    blas.multiply({.matrices = {{.data = operands.data(), .outputs = side, .patches = depth / gpu::patch_inputs}},
                   .count = 1,
                   .input = {operands.data<BFloat16>() + side * depth, depth},
                   .rows = side,
                   .output = twins.work.projected});
    BOOST_TEST(twins.download(twins.work.projected, side, side).values == std::vector<float>(side * side, 1), variant);
  }
}

BOOST_AUTO_TEST_CASE(the_invariant_mode_gives_a_row_the_same_bits_in_any_batch) {
  for (const std::string scheme : {"bf16", "int4"}) {
    Twins twins(mlp_of(264, 200), scheme, true);
    check_mlp(twins, {257});
    const Table all = twins.download(twins.work.inner, 257, 200);
    for (const int rows : {1, 17, 33, 70}) {
      check_mlp(twins, {rows});
      BOOST_TEST(rows_agree(twins.download(twins.work.inner, rows, 200), all, 0), scheme << ", " << rows << " rows");
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
