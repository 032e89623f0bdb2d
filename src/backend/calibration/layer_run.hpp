#pragma once

#include <span>

#include "src/backend/calibration/layer.hpp"

namespace serve::detail {

enum class RunFor {
  statistics,  ///< Adds to the sums of the layer's inputs, and leaves the windows as they are.
  outputs,     ///< Replaces each window with what the next layer gets.
};

/// Runs one layer in fp32, on the `cpu` kernels, over each window of hidden states as a sequence of its own.
void run_layer(const ModelShape& shape, FloatLayer& layer, std::span<const FloatMatrix> windows, RunFor purpose,
               int threads);

}  // namespace serve::detail
