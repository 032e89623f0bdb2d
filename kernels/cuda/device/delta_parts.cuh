#pragma once
// What the stepwise and the chunked delta rule both do before and after the recurrence.

#include "kernels/cuda/delta_kernels.hpp"
#include "kernels/cuda/device/warp.cuh"

namespace serve::detail::gpu {

/// The causal convolution of two neighbouring channels, token after token. A model with fewer taps has zeros for the
/// oldest.
class PairConvolution {
 public:
  __device__ PairConvolution(const DeltaNet& net, int column) {
    const int channels = 2 * net.key_heads * net.key_size + net.value_heads * net.value_size;
#pragma unroll
    for (int i = 0; i < most_taps; ++i) {
      const int tap = i - (most_taps - net.conv_taps);
      taps_[i] = tap < 0 ? float2{} : as<float2>(net.taps + tap * channels + column);
    }
  }

  __device__ void remember(std::uint32_t pair) {
    window_[0] = window_[1];
    window_[1] = window_[2];
    window_[2] = pair;
  }

  __device__ float2 next(std::uint32_t pair) {
    float2 sums{};
#pragma unroll
    for (int i = 0; i < most_taps; ++i) {
      const std::uint32_t inputs = i < window_tokens ? window_[i] : pair;
      sums = {fmaf(taps_[i].x, first_of(inputs), sums.x), fmaf(taps_[i].y, second_of(inputs), sums.y)};
    }
    remember(pair);
    return {silu(sums.x), silu(sums.y)};
  }

  __device__ std::uint32_t remembered(int i) const { return window_[i]; }

 private:
  float2 taps_[most_taps] = {};
  std::uint32_t window_[window_tokens] = {};
};

/// Turns a head's two rate projections into its rates.
class HeadRates {
 public:
  __device__ HeadRates(const DeltaNet& net, int head)
      : head_(head), bias_(net.dt_bias[head]), speed_(expf(net.a_log[head])) {}

  __device__ float learning_rate(const DeltaNet& net, int row) const {
    return sigmoid(net.learning_rates[row][head_].value());
  }

  /// Exact functions here: a slow head's decay is within a millionth of 1, and is applied thousands of times.
  __device__ float log_decay(const DeltaNet& net, int row) const {
    const float x = net.decay_rates[row][head_].value() + bias_;
    return -speed_ * (x > 20 ? x : log1pf(expf(x)));
  }

 private:
  int head_;
  float bias_;
  float speed_;
};

/// What makes a key a unit vector. The epsilon is no field of the config.
__device__ inline float key_factor(float squares) { return rsqrtf(squares + 1e-6F); }
__device__ inline float query_factor(float squares, int size) {
  return key_factor(squares) * rsqrtf(static_cast<float>(size));
}

/// A warp's gated norm of one head and row. A lane has every 32nd value.
class GatedNorm {
 public:
  static constexpr int each = largest_delta_head / warp_size;

  __device__ explicit GatedNorm(const DeltaNet& net) {
#pragma unroll
    for (int i = 0; i < each; ++i) {
      factors_[i] = column(i) < net.value_size ? net.norm[column(i)] : 0;
    }
  }

  __device__ static int column(int i) { return i * warp_size + lane_index(); }

  /// What the lane's normalised values are multiplied by.
  struct Gates {
    float values[each];
  };

  __device__ Gates gates(const DeltaNet& net, int row, int head) const {
    Gates gates{};
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const int own = min(column(i), net.value_size - 1);
      gates.values[i] = factors_[i] * silu(net.gates[row][head * net.value_size + own].value());
    }
    return gates;
  }

  /// `value(column)` is the delta rule's output.
  template <class Value>
  __device__ static void write(const DeltaNet& net, int row, int head, const Gates& gates, const Value& value) {
    float values[each];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < each; ++i) {
      values[i] = column(i) < net.value_size ? value(column(i)) : 0;
      squares = fmaf(values[i], values[i], squares);
    }
    const float scale = inverse_rms(lane_sum(squares), net.value_size, net.epsilon);
#pragma unroll
    for (int i = 0; i < each; ++i) {
      if (column(i) >= net.value_size) continue;
      net.output[row][head * net.value_size + column(i)] = narrow(values[i] * scale * gates.values[i]);
    }
  }

 private:
  float factors_[each] = {};
};

}  // namespace serve::detail::gpu
