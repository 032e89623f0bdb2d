#pragma once
// The order in which a model's parts run, on every back end. `Layers` cuts each part into kernels in its own way: see
// HostLayers, and gpu::Forward.

#include <serve/model/shape.hpp>

namespace serve::detail {

template <class Layers>
void run_layer(const ModelShape& shape, int index, Layers& layers) {
  const Layer& layer = shape.layers[index];
  if (const auto* attention = std::get_if<AttentionShape>(&layer.mixer)) {
    layers.mix(index, *attention);
  } else {
    layers.mix(index, std::get<DeltaNetShape>(layer.mixer));
  }
  layers.feed_forward(index, std::get<MlpShape>(layer.feed_forward));
}

/// From the tokens to the residual stream after the last layer.
template <class Layers>
void run_model(const ModelShape& shape, Layers& layers) {
  layers.embed();
  for (int index = 0; index < shape.own_layers(); ++index) {
    run_layer(shape, index, layers);
  }
}

template <class Layers>
void run_mtp_head(const ModelShape& shape, Layers& layers) {
  layers.join_mtp_inputs();
  run_layer(shape, shape.own_layers(), layers);
}

/// The logged inputs of the draft tokens that were accepted go through the same kernel again, so a state ends with the
/// very bits that feeding only those tokens gives.
template <class Layers>
void replay_accepted_drafts(const ModelShape& shape, Layers& layers) {
  for (int index = 0; index < shape.own_layers(); ++index) {
    if (shape.layers[index].is_recurrent()) layers.replay(index);
  }
}

}  // namespace serve::detail
