#include "src/backend/calibration/calibrated_layers.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>

#include "src/backend/calibration/layer.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

std::string name_in_layer(const TensorSpec& tensor) {
  return tensor.name.substr(fmt::formatted_size("layers.{}.", tensor.layer));
}

std::int64_t tokens_in(const TokenWindows& windows) {
  std::int64_t tokens = 0;
  for (const std::vector<TokenId>& window : windows) {
    tokens += std::ssize(window);
  }
  return tokens;
}

/// The hidden states, and the largest layer twice over (as it is and packed) with twice its moments.
Bytes working_memory(const ModelShape& shape, std::int64_t tokens) {
  std::vector<std::int64_t> by_layer(shape.layers.size());
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (!tensor.role || !CalibratedLayers::covers(tensor)) continue;
    by_layer[tensor.layer] += tensor.elements() + tensor.dims[1] * tensor.dims[1];
  }
  return (tokens * shape.hidden + 2 * std::ranges::max(by_layer)) * Bytes{sizeof(float)};
}

}  // namespace

std::unique_ptr<CalibratedLayers> CalibratedLayers::open(const Model& model, const CodecTable& codecs,
                                                         const CalibrationSource& text, ThreadPool& threads) {
  if (codecs.quantizers().empty() || model.synthetic()) return nullptr;
  TokenWindows windows = text(model, codecs);
  const Bytes needed = working_memory(model.shape, tokens_in(windows));
  if (needed > usable_memory()) {
    throw InputError(fmt::format("calibrating {} on {} tokens needs {} of memory, and this machine has room for {}",
                                 model.name, tokens_in(windows), format_size(needed), format_size(usable_memory())));
  }
  return std::make_unique<CalibratedLayers>(model, codecs, std::move(windows), threads);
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
  for (SharedInput& input : made->inputs) {
    input.average(tokens_in(windows_));
    input.quantize(codecs_, threads_);
    input.moments = {};
  }
  // The next layer learns from what this one will really give it, errors and all.
  if (layer + 1 < model_.shape.own_layers()) {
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
