#pragma once
// What the kernels cannot do.

#include <string_view>

#include <serve/model/shape.hpp>
#include <serve/quant/codec.hpp>

#include "kernels/cuda/runtime.hpp"

namespace serve::detail::gpu {

/// For a codec whose kernels are not in DeviceCodecs. `use` is what it stores.
[[noreturn]] void refuse_uncompiled(const AnyCodec& codec, std::string_view use);

/// Refuses sizes that the kernels' tiles and wide loads do not cover.
void check_shape(const ModelShape& shape);

}  // namespace serve::detail::gpu
