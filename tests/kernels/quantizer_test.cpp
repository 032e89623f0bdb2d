// Calibration: the statistics, the folding of scales, and gptq and awq.

#include <cmath>
#include <numeric>

#include <serve/policies/quant/awq.hpp>
#include <serve/policies/quant/gptq.hpp>
#include <serve/policies/quant/int3.hpp>

#include "src/backend/calibration/calibrated_layers.hpp"
#include "src/backend/calibration/layer.hpp"
#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "src/text/calibration_text.hpp"
#include "tests/kernels/fixtures.hpp"
#include "tests/support/driver.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(quantizer)

FloatMatrix random_matrix(int seed, int height, int width) {
  FloatMatrix matrix(height, width);
  std::ranges::copy(random_floats(seed, static_cast<std::size_t>(height) * width), matrix[0]);
  return matrix;
}

CalibrationText stories() { return {source_path("tests/data/stories.txt"), 2048, 512}; }
Model trained_model() { return open_model(source_path("tests/data/tiny-qwen3.5")); }

CodecTable with_quantizer(const AnyCodec& codec, std::function<void(Projections&)> quantize) {
  CodecTable table = scheme("fp32");
  table.set_weights(codec);
  table.add_quantizer(std::make_shared<const Quantizer>(Quantizer{std::move(quantize), stories()}));
  return table;
}

/// Loses nothing, and yet is no form that calibration leaves alone.
struct Lossless : Fp32Codec {};

/// Each matrix as it is stored, and every other tensor, once the table's quantizers have run on `windows`.
Tensors calibrated(const Model& model, const CodecTable& codecs, const TokenWindows& windows, int threads = 1) {
  detail::ThreadPool pool(threads);
  detail::CalibratedLayers layers(model, codecs, windows, pool);
  Tensors tensors;
  for (const detail::TensorSpec& tensor : detail::tensors_of(model.shape)) {
    std::vector<float>& values = tensors[tensor.name];
    values.resize(tensor.elements());
    if (!detail::CalibratedLayers::covers(tensor)) {
      model.checkpoint->read(tensor.name, 0, tensor.elements(), values.data());
    } else if (!tensor.role) {
      values = layers.floats(tensor);
    } else {
      const AnyCodec& codec = codecs.weights(*tensor.role, tensor.layer);
      const auto width = static_cast<int>(tensor.dims[1]);
      for (int row = 0; row < tensor.dims[0]; ++row) {
        codec.decode(&layers.blocks(tensor)[codec.bytes(row, width)], width, &values[row * width]);
      }
    }
  }
  return tensors;
}

std::vector<TokenId> counted_tokens(int count, int stride) {
  std::vector<TokenId> tokens(count);
  std::ranges::generate(tokens, [&, i = 0]() mutable { return ++i * stride % 61; });
  return tokens;
}

/// The log-probabilities of the whole vocabulary, by token, after each token of a text but its first.
std::vector<double> logprobs_of(const Model& model, const CodecTable& codecs, const std::vector<TokenId>& text,
                                const BackendOptions& options = {.threads = 1}) {
  const int vocabulary = model.shape.vocabulary;
  const ForcedText forced{{text[0]}, {text.begin() + 1, text.end()}};
  std::vector<double> all;
  const auto rows = Driver(model, codecs, options, {forced}).score(vocabulary)[0];
  for (const Sample& row : rows) {
    all.resize(all.size() + vocabulary, -1e4);
    for (const auto& [token, logprob] : row.top) {
      all[all.size() - vocabulary + token] = logprob;
    }
  }
  return all;
}

BOOST_AUTO_TEST_CASE(products_and_factors_are_right_at_ragged_sizes) {
  for (const auto& [height, depth, width] : {std::array{1, 1, 1}, {7, 300, 45}, {50, 64, 32}}) {
    const FloatMatrix left = random_matrix(1, height, depth + 3).columns(2, depth);
    const FloatMatrix right = random_matrix(2, depth + 1, width).rows(1, depth);
    const FloatMatrix sums = random_matrix(3, height, width);
    std::vector<double> expected(sums[0], sums[height]);
    for (int i = 0; i < height * width; ++i) {
      for (int k = 0; k < depth; ++k) {
        expected[i] += double{left[i / width][k]} * right[k][i % width];
      }
    }
    add_product(left, right, sums);
    BOOST_TEST(near({sums[0], sums[height]}, expected, 2e-6));
  }
  const FloatMatrix square(2, 2);
  std::ranges::copy(std::array{4.0F, 2.0F, 2.0F, 10.0F}, square[0]);
  BOOST_TEST((cholesky(square) && std::ranges::equal(std::span(square[0], 4), std::array{2, 0, 1, 3})));
  std::ranges::copy(std::array{1.0F, 2.0F, 2.0F, 1.0F}, square[0]);
  BOOST_TEST(!cholesky(square));
}

BOOST_AUTO_TEST_CASE(the_first_statistics_are_those_of_the_normalised_embeddings) {
  for (const ModelShape& shape : {ragged_dense(), ragged_hybrid()}) {
    const Tensors tensors = tensors_for(shape);
    const int width = shape.hidden;
    const TokenWindows windows{counted_tokens(300, 7), counted_tokens(20, 3)};  // The first is two passes.
    std::vector<double> moments(width * width);
    std::vector<double> magnitudes(width);
    for (int t = 0; t < 320; ++t) {
      const float* row = &tensors.at("embed_tokens.weight")[windows[t / 300][t % 300] * width];
      const double size = std::sqrt(std::inner_product(row, row + width, row, 0.0) / width + shape.norm_epsilon);
      const std::vector<float>& norm = tensors.at("layers.0.input_layernorm.weight");
      const auto x = [&](int i) { return row[i] / size * (norm[i] + (shape.zero_centred_norms ? 1 : 0)); };
      for (int i = 0; i < width * width; ++i) {
        moments[i] += x(i / width) * x(i % width) / 320;
        if (i < width) magnitudes[i] += std::abs(x(i)) / 320;
      }
    }
    int calls = 0;
    const auto compare = [&](Projections& group) {
      if (++calls != 4) return;
      BOOST_TEST(near({group.moments()[0], group.moments()[width]}, moments, 1e-5));
      BOOST_TEST(near(group.magnitudes(), magnitudes, 1e-5));
    };
    calibrated(model_with(shape, tensors), with_quantizer(Lossless{}, compare), windows);
    BOOST_TEST(calls == 4 * std::ssize(shape.layers));
  }
}

// Layer 0 is made to add nothing, which only its quantized weights show. Layer 1 has the same norm as it.
BOOST_AUTO_TEST_CASE(a_layer_learns_from_the_quantized_layers_before_it) {
  const ModelShape shape = ragged_dense();
  Tensors tensors = tensors_for(shape);
  tensors.at("layers.1.input_layernorm.weight") = tensors.at("layers.0.input_layernorm.weight");
  std::ranges::fill(tensors.at("layers.0.self_attn.o_proj.bias"), 0);
  std::ranges::fill(tensors.at("layers.0.mlp.down_proj.bias"), 0);
  for (const bool erase : {false, true}) {
    std::vector<std::vector<float>> seen;
    const auto record = [&](Projections& group) {
      seen.emplace_back(group.magnitudes().begin(), group.magnitudes().end());
      for (const WeightStrip& strip : group.strips()) {
        if (erase) std::fill(strip.weights()[0], strip.weights()[strip.weights().height()], 0.0F);
      }
    };
    calibrated(model_with(shape, tensors), with_quantizer(Lossless{}, record), {counted_tokens(20, 7)});
    BOOST_TEST((seen.at(3) == seen.at(7)) == erase);
  }
}

BOOST_AUTO_TEST_CASE(rescaling_changes_every_matrix_and_no_output) {
  const auto rescale = [](Projections& group) {
    std::vector<float> factors = random_floats(group.inputs(), group.inputs());
    std::ranges::transform(factors, factors.begin(), [](float x) { return std::exp(x); });
    group.rescale(group.pooled(factors));
  };
  ModelShape two_kv_heads = ragged_dense();
  edit_each<AttentionShape>(two_kv_heads, [](auto& mixer) {
    mixer.query_heads = 4;
    mixer.kv_heads = 2;
  });
  for (const ModelShape& shape : {two_kv_heads, ragged_hybrid()}) {
    const Tensors before = tensors_for(shape);
    CodecTable codecs = with_quantizer(Lossless{}, rescale);
    codecs.set_weights(Role::delta_rates, Fp32Codec{});  // No quantizer sees these, but they share an input.
    const Tensors after = calibrated(model_with(shape, before), codecs, {counted_tokens(9, 7)});
    for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
      if (!tensor.role || !detail::CalibratedLayers::covers(tensor)) continue;
      BOOST_TEST((after.at(tensor.name) != before.at(tensor.name)), tensor.name);
    }
    const std::vector<double> actual = logprobs_of(model_with(shape, after), scheme("fp32"), counted_tokens(12, 5));
    BOOST_TEST(near(std::vector<float>(actual.begin(), actual.end()),
                    logprobs_of(model_with(shape, before), scheme("fp32"), counted_tokens(12, 5)), 1e-5));
  }
}

/// Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
std::vector<std::vector<double>> inverse_of(std::vector<std::vector<double>> matrix) {
  for (std::size_t k = 0; k < matrix.size(); ++k) {
    const double pivot = std::exchange(matrix[k][k], 1);
    std::ranges::transform(matrix[k], matrix[k].begin(), [&](double x) { return x / pivot; });
    for (std::vector<double>& row : matrix) {
      if (&row == &matrix[k]) continue;
      const double factor = std::exchange(row[k], 0);
      std::ranges::transform(row, matrix[k], row.begin(), [&](double x, double y) { return x - factor * y; });
    }
  }
  return matrix;
}

/// Equations 2 and 3 of the GPTQ paper on one row, in double precision, with int4's grid.
std::vector<float> by_the_paper(const float* row, std::vector<std::vector<double>> inverse,
                                std::span<const int> order) {
  std::vector<float> padded(row, row + order.size());
  padded.resize(order.size() + group_size);
  std::vector<double> weights(row, row + order.size());
  std::vector<float> rounded(order.size());
  for (const int q : order) {
    const double scale = Int4::Weights{}.encode(&padded[q - q % group_size]).scale.value();
    rounded[q] = static_cast<float>(scale * std::clamp(std::nearbyint(weights[q] / scale), -8.0, 7.0));
    const double error = weights[q] - rounded[q];
    const std::vector<double> pivot = inverse[q];
    for (std::size_t i = 0; i < order.size(); ++i) {
      weights[i] -= error / pivot[q] * pivot[i];
      std::ranges::transform(inverse[i], pivot, inverse[i].begin(),
                             [&](double x, double y) { return x - pivot[i] * y / pivot[q]; });
    }
  }
  return rounded;
}

BOOST_AUTO_TEST_CASE(gptq_gives_the_codes_of_the_papers_equations) {
  constexpr int inputs = 140;  // Three batches, and a ragged group.
  detail::ThreadPool threads(1);
  for (const bool reorder : {false, true}) {
    const FloatMatrix weights = random_matrix(1, 4, inputs);
    detail::LayerMatrix matrix{{"a matrix", {4, inputs}, Role::mlp_up}, Int4::Weights{}, weights.clone()};
    detail::SharedInput input{
        .matrices = {&matrix}, .moments = {inputs, inputs}, .magnitudes = std::vector<float>(inputs)};
    input.observe(detail::as_rows(random_matrix(2, 100, inputs)), threads);
    input.average(100);

    const auto strength = [&](int i) { return double{input.moments[i][i]}; };
    std::vector<int> order(inputs);
    std::iota(order.begin(), order.end(), 0);
    if (reorder) std::ranges::sort(order, std::greater{}, strength);
    const double damping =
        0.01 * std::transform_reduce(order.begin(), order.end(), 0.0, std::plus{}, strength) / inputs;
    std::vector<std::vector<double>> hessian;
    for (int i = 0; i < inputs; ++i) {
      hessian.emplace_back(input.moments[i], input.moments[i + 1])[i] += damping;
    }

    CodecTable codecs;
    Gptq{.damping = 0.01F, .reorder = reorder}.choose(codecs);
    input.quantize(codecs, threads);
    matrix.decode(matrix.blocks.data(), matrix.weights);
    for (int row = 0; row < 4; ++row) {
      const std::vector<float> expected = by_the_paper(weights[row], inverse_of(hessian), order);
      BOOST_TEST(std::ranges::equal(std::span(matrix.weights[row], inputs), expected));
      BOOST_TEST((through(Int4::Weights{}, {weights[row], weights[row + 1]}, inputs) != expected));
    }
  }
}

/// How far the trained model's log-probabilities move. Over so few tokens, the KL divergence would be that of the one
/// or two at which this model is in doubt.
double distance_from_bf16(const CodecTable& codecs) {
  const Model model = trained_model();
  CodecTable elsewhere;
  Gptq{.text = {stories().file, 1500, 100}}.choose(elsewhere);
  const TokenWindows windows = detail::calibration_windows(model, elsewhere);
  const std::vector<TokenId>& text = windows.at(2);  // It lies between the calibration's first two windows.
  const std::vector<double> exact = logprobs_of(model, scheme("bf16"), text);
  const std::vector<double> lossy = logprobs_of(model, codecs, text);
  return std::transform_reduce(exact.begin(), exact.end(), lossy.begin(), 0.0, std::plus{},
                               [](double p, double q) { return std::abs(p - q); });
}

CodecTable int3_layers() {
  CodecTable codecs;
  Int3{}.choose(codecs);
  codecs.set_weights(Role::head, Bf16Codec{});
  return codecs;
}

BOOST_AUTO_TEST_CASE(gptq_loses_less_than_plain_rounding_on_a_trained_model) {
  CodecTable gptq = int3_layers();
  Gptq{.text = stories()}.choose(gptq);
  BOOST_TEST(distance_from_bf16(gptq) < 0.8 * distance_from_bf16(int3_layers()));
}

// AWQ lives on the few strong inputs that large models have. This one has none, and gains only about 6%; so every
// eighth input is made 8 times as strong and its weights as much smaller, which leaves the model's outputs as they are.
BOOST_AUTO_TEST_CASE(awq_loses_less_than_plain_rounding_where_some_inputs_are_strong) {
  const auto strengthen = [](Projections& group) {
    std::vector<float> factors(group.inputs(), 1);
    for (int i = 0; i < group.inputs(); i += 8) {
      factors[i] = 0.125F;
    }
    group.rescale(group.pooled(factors));
  };
  CodecTable plain = int3_layers();
  plain.add_quantizer(std::make_shared<const Quantizer>(Quantizer{strengthen, stories()}));
  CodecTable awq = plain;
  Awq{.text = stories(), .exponents = 5, .clippings = 5}.choose(awq);
  BOOST_TEST(distance_from_bf16(awq) < 0.8 * distance_from_bf16(plain));
}

BOOST_AUTO_TEST_CASE(every_back_end_and_thread_count_gets_the_same_calibrated_weights) {
  const Model model = trained_model();
  CodecTable codecs;
  Awq{.text = {stories().file, 40, 32}, .exponents = 3, .clippings = 2, .sample = 1}.choose(codecs);
  Gptq{}.choose(codecs);
  codecs.set_weights(Role::head, Bf16Codec{});
  const Tensors tensors = calibrated(model, codecs, detail::calibration_windows(model, codecs), 3);
  BOOST_TEST((tensors == calibrated(model, codecs, detail::calibration_windows(model, codecs), 1)));
  if (SERVE_HAS_REFERENCE == 0) return;
  // The reference multiplies what a codec decodes, so fp32 copies of that give the same bits.
  CodecTable copies;
  copies.set_weights(Fp32Codec{});
  Model copied = model;
  copied.checkpoint = model_with(model.shape, tensors).checkpoint;
  const BackendOptions reference{.name = "reference", .threads = 2};
  BOOST_TEST((logprobs_of(model, codecs, counted_tokens(4, 7), reference) ==
              logprobs_of(copied, copies, counted_tokens(4, 7), reference)));
}

BOOST_AUTO_TEST_CASE(the_text_is_the_same_however_it_was_saved_and_names_the_result) {
  const Model model = trained_model();
  const ScratchFolder scratch;
  const std::string text = detail::read_text(stories().file, 1 << 20);
  const auto identity = [&](const std::string& content, float damping = 1) {
    CodecTable codecs;
    Gptq{.text = {scratch.write("text.txt", content), 2000, 100}, .damping = damping}.choose(codecs);
    detail::ThreadPool threads(1);
    return detail::CalibratedLayers::open(model, codecs, detail::calibration_windows, threads)->identity();
  };
  BOOST_TEST((identity(text) == identity("\xef\xbb\xbf" + detail::replace_all(text, "\n", "\r\n"))));
  BOOST_TEST((identity(text) == identity(detail::replace_all(text, "\n", "\r"))));
  BOOST_TEST((identity(text) != identity("Then " + text)));
  BOOST_TEST((identity(text) != identity(text, 2)));
}

BOOST_AUTO_TEST_CASE(mistakes_are_refused_by_name) {
  const Model model = trained_model();
  const ScratchFolder scratch;
  const auto load = [&](const auto&... parts) {
    return [=] {
      CodecTable codecs;
      (parts.choose(codecs), ...);
      make_backend(model, codecs, {.threads = 1});
    };
  };
  const CalibrationText brief{stories().file, 8, 8};
  BOOST_TEST(refuses(load(Gptq{}), "--set text=FILE"));
  BOOST_TEST(refuses(load(Gptq{.text = {scratch.path() / "absent.txt"}}), "absent.txt"));
  BOOST_TEST(refuses(load(Awq{.text = {scratch.write("empty.txt", "")}}), "empty.txt has 0 tokens"));
  BOOST_TEST(refuses(load(Awq{.text = {scratch.write("latin.txt", "caf\xe9 noir")}}), "latin.txt"));
  BOOST_TEST(refuses(load(Awq{.text = brief}, Gptq{.text = stories()}), "share one calibration text"));
  BOOST_TEST(refuses(load(Gptq{.text = brief}, Awq{}), "as in awq+gptq"));
  struct FreeForm {
    static void choose(CodecTable& table) { table.set_weights(Dithered<3>{}); }
  };
  BOOST_TEST(refuses(load(FreeForm{}, Gptq{.text = brief}), "layers.0.mlp.down_proj.weight has no method set_nearest"));
  BOOST_CHECK_NO_THROW(load(FreeForm{}, Awq{.text = brief, .exponents = 2, .clippings = 1})());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
