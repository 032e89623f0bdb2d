// The kernels for the codecs that a CodecTable starts with, for a state in bf16, and for published checkpoints.

#include <serve/quant/published.hpp>

#include "kernels/cuda/device/device_table.cuh"

namespace serve::detail::gpu {

DeviceCodecs& device_codecs() {
  static DeviceCodecs codecs;
  return codecs;
}

void enter_default_codecs() {
  [[maybe_unused]] const auto instantiated = &choose_published<DeviceTable>;
  enter_cache<Bf16Codec, Bf16Codec>();
  enter_state<ColumnRun<Fp32Codec>>();
  enter_state<ColumnRun<Bf16Codec>>();
}

template const bool entered<enter_default_codecs>;

}  // namespace serve::detail::gpu
