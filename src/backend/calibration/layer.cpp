#include "src/backend/calibration/layer.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>

namespace serve::detail {

void LayerMatrix::encode(const FloatMatrix& values, int first_row, std::byte* to) const {
  const int width = values.width();
  std::vector<float> band(codec.rows() * width);
  for (int first = 0; first < values.height(); first += codec.rows()) {
    const int rows = std::min(codec.rows(), values.height() - first);
    for (int row = 0; row < rows; ++row) {
      std::copy_n(values[first + row], width, &band[row * width]);
    }
    std::fill(band.begin() + rows * width, band.end(), 0.0F);
    const Site site{tensor.layer, 0, std::int64_t{first_row + first} * width};
    codec.encode(band.data(), width, site, to + codec.bytes(first, width));
  }
}

void LayerMatrix::decode(const std::byte* from, const FloatMatrix& values) const {
  const int width = values.width();
  std::vector<float> band(codec.rows() * width);
  for (int first = 0; first < values.height(); first += codec.rows()) {
    codec.decode(from + codec.bytes(first, width), width, band.data());
    for (int row = 0; row < std::min(codec.rows(), values.height() - first); ++row) {
      std::copy_n(&band[row * width], width, values[first + row]);
    }
  }
}

void SharedInput::observe(const Rows& tokens, ThreadPool& threads) {
  const FloatMatrix values(tokens.count, tokens.width);
  for (int token = 0; token < tokens.count; ++token) {
    for (int i = 0; i < tokens.width; ++i) {
      values[token][i] = tokens[token][i];
      magnitudes[i] += std::abs(tokens[token][i]);
    }
  }
  // The moments are symmetric, so only the strips up to the diagonal are summed.
  constexpr int strip = 96;
  threads.for_each(ceil_div(tokens.width, strip), [&](int task, int) {
    const int first = task * strip;
    const FloatMatrix transposed(std::min(strip, tokens.width - first), tokens.count);
    for (int token = 0; token < tokens.count; ++token) {
      for (int i = 0; i < transposed.height(); ++i) {
        transposed[i][token] = values[token][first + i];
      }
    }
    const int end = first + transposed.height();
    add_product(transposed, values.columns(0, end), moments.rows(first, transposed.height()).columns(0, end));
  });
}

void SharedInput::average(std::int64_t tokens) {
  const auto count = static_cast<float>(tokens);
  for (int i = 0; i < moments.height(); ++i) {
    if (!std::isfinite(moments[i][i])) {
      throw InputError(
          fmt::format("on the calibration text, the inputs of {} are not finite", matrices[0]->tensor.name));
    }
    magnitudes[i] /= count;
    for (int j = 0; j <= i; ++j) {
      moments[i][j] /= count;
      moments[j][i] = moments[i][j];
    }
  }
}

void SharedInput::quantize(const CodecTable& codecs, ThreadPool& threads) {
  Projections projections(*this, threads);
  for (const auto& quantizer : codecs.quantizers()) {
    if (!projections.strips().empty()) quantizer->quantize(projections);
  }
  projections.finish();
}

FloatLayer::FloatLayer(const ModelShape& shape, const Checkpoint& checkpoint, const CodecTable& codecs, int layer)
    : index(layer) {
  const std::string prefix = fmt::format("layers.{}.", layer);
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (!tensor.name.starts_with(prefix)) continue;
    const std::string name = tensor.name.substr(prefix.size());
    if (tensor.role) {
      const FloatMatrix weights(static_cast<int>(tensor.dims[0]), static_cast<int>(tensor.dims[1]));
      checkpoint.read(tensor.name, 0, tensor.elements(), weights[0]);
      matrices[name] = {tensor, codecs.weights(*tensor.role, layer), weights};
    } else {
      vectors[name].resize(tensor.elements());
      checkpoint.read(tensor.name, 0, tensor.elements(), vectors[name].data());
    }
  }

  const auto own = [](int input) { return input; };
  const bool centred = shape.zero_centred_norms;
  add_input({"mlp.down_proj"}, own, row_divider("mlp.up_proj"));
  add_input({"mlp.gate_proj", "mlp.up_proj"}, own, norm_divider("post_attention_layernorm", centred));
  if (!shape.layers[layer].is_recurrent()) {
    const int size = shape.attention().head_size;
    const int sharing = shape.attention().query_heads / shape.attention().kv_heads;
    const auto value_of_input = [&](int input) { return input / size / sharing * size + input % size; };
    add_input({"self_attn.o_proj"}, value_of_input, row_divider("self_attn.v_proj"));
    add_input({"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, own,
              norm_divider("input_layernorm", centred));
  } else {
    const auto within_head = [&](int input) { return input % shape.delta_net().value_size; };
    add_input({"linear_attn.out_proj"}, within_head, norm_divider("linear_attn.norm", false));
    add_input({"linear_attn.in_proj_qkv", "linear_attn.in_proj_z", "linear_attn.in_proj_b", "linear_attn.in_proj_a"},
              own, norm_divider("input_layernorm", centred));
  }
}

void FloatLayer::add_input(const std::vector<std::string>& names, const std::function<int(int)>& source_of,
                           std::function<void(int, float)> divide_source) {
  SharedInput& input = inputs.emplace_back();
  for (const std::string& name : names) {
    input.matrices.push_back(&matrices.at(name + ".weight"));
  }
  const int width = input.matrices[0]->weights.width();
  for (int i = 0; i < width; ++i) {
    input.sources.push_back(source_of(i));
  }
  input.divide_source = std::move(divide_source);
  input.moments = FloatMatrix(width, width);
  input.magnitudes.resize(width);
}

std::function<void(int, float)> FloatLayer::norm_divider(const std::string& name, bool zero_centred) {
  const float centre = zero_centred ? 1 : 0;
  return [&norm = vectors.at(name + ".weight"), centre](int i, float factor) {
    norm[i] = (norm[i] + centre) / factor - centre;
  };
}

std::function<void(int, float)> FloatLayer::row_divider(const std::string& name) {
  const auto bias = vectors.find(name + ".bias");
  return [weights = matrices.at(name + ".weight").weights,
          biases = bias == vectors.end() ? nullptr : bias->second.data()](int row, float factor) {
    for (int i = 0; i < weights.width(); ++i) {
      weights[row][i] /= factor;
    }
    if (biases != nullptr) biases[row] /= factor;
  };
}

}  // namespace serve::detail
