#include "src/quant/calibrated_layers.hpp"

#include <utility>

#include <fmt/format.h>

#include "src/quant/layer_run.hpp"

namespace serve::detail {
namespace {

std::string name_in_layer(const TensorSpec& tensor) {
  return tensor.name.substr(fmt::formatted_size("layers.{}.", tensor.layer));
}

}  // namespace

std::unique_ptr<CalibratedLayers> CalibratedLayers::open(const Model& model, const CodecTable& codecs,
                                                         ThreadPool& threads) {
  if (codecs.quantizers().empty() || model.synthetic()) return nullptr;
  return std::make_unique<CalibratedLayers>(model, codecs, calibration_windows(model, codecs), threads);
}

CalibratedLayers::CalibratedLayers(const Model& model, const CodecTable& codecs, TokenWindows windows,
                                   ThreadPool& threads)
    : model_(model), codecs_(codecs), windows_(std::move(windows)), threads_(threads) {}

CalibratedLayers::~CalibratedLayers() = default;

std::string CalibratedLayers::identity() const {
  std::string text;
  for (const auto& quantizer : codecs_.quantizers()) {
    text += quantizer->identity + "\n";
  }
  for (const std::vector<TokenId>& window : windows_) {
    text += fmt::format("{}\n", fmt::join(window, " "));
  }
  return text;
}

std::span<const std::byte> CalibratedLayers::blocks(const TensorSpec& tensor) {
  reach(tensor.layer);
  return layer_->matrices.at(name_in_layer(tensor)).blocks;
}

const std::vector<float>& CalibratedLayers::floats(const TensorSpec& tensor) {
  reach(tensor.layer);
  return layer_->vectors.at(name_in_layer(tensor));
}

void CalibratedLayers::reach(int layer) {
  const bool afresh = layer_ == nullptr || layer_->index > layer;
  if (afresh) embed();
  for (int next = afresh ? 0 : layer_->index + 1; next <= layer; ++next) {
    calibrate(next);
  }
}

void CalibratedLayers::embed() {
  const int width = model_.shape.hidden;
  hidden_.clear();
  for (const std::vector<TokenId>& window : windows_) {
    const FloatMatrix& rows = hidden_.emplace_back(static_cast<int>(window.size()), width);
    for (int row = 0; row < rows.height(); ++row) {
      model_.checkpoint->read("embed_tokens.weight", std::int64_t{window[row]} * width, width, rows[row]);
    }
  }
}

void CalibratedLayers::calibrate(int layer) {
  layer_.reset();
  auto made = std::make_unique<FloatLayer>(model_.shape, *model_.checkpoint, codecs_, layer);
  run_layer(model_.shape, *made, hidden_, RunFor::statistics, threads_.size());
  std::int64_t tokens = 0;
  for (const FloatMatrix& window : hidden_) {
    tokens += window.height();
  }
  for (SharedInput& input : made->inputs) {
    input.average(tokens);
    input.quantize(codecs_, threads_);
    input.moments = {};
  }
  // The next layer learns from what this one will really give it, errors and all.
  if (layer + 1 < std::ssize(model_.shape.layers)) {
    for (const auto& [name, matrix] : made->matrices) {
      matrix.decode(matrix.blocks.data(), matrix.weights);
    }
    run_layer(model_.shape, *made, hidden_, RunFor::outputs, threads_.size());
  }
  made->inputs.clear();
  for (auto& [name, matrix] : made->matrices) {
    matrix.weights = {};
  }
  layer_ = std::move(made);
}

}  // namespace serve::detail
