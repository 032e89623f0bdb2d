#include "kernels/cuda/refusals.hpp"

#include <cstdlib>

#include <cxxabi.h>
#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/delta_kernels.hpp"

namespace serve::detail::gpu {
namespace {

void require_size(std::string_view name, int size, int multiple, int most = 1 << 20) {
  if (size % multiple != 0) refuse(fmt::format("run {} of {}: it needs a multiple of {}", name, size, multiple));
  if (size > most) refuse(fmt::format("run {} of {}: it takes at most {}", name, size, most));
}

}  // namespace

void refuse_uncompiled(const AnyCodec& codec, std::string_view use) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(codec.type().name(), nullptr, nullptr, nullptr), std::free);
  refuse(fmt::format("keep {} in {}, for which no kernels were compiled: see docs/quantization.md", use,
                     name ? name.get() : codec.type().name()));
}

void check_shape(const ModelShape& shape) {
  require_size("a hidden size", shape.hidden, 8);
  require_size("an intermediate size", shape.mlp().intermediate, 8);
  require_size("an attention head", shape.attention().head_size, 8, largest_head);
  require_size("a group of query heads", shape.attention().query_heads / shape.attention().kv_heads, 1, task_queries);
  require_size("a DeltaNet key head", shape.delta_net().key_size, 2, largest_delta_head);
  require_size("a DeltaNet value head", shape.delta_net().value_size, 2, largest_delta_head);
  require_size("a convolution", shape.delta_net().conv_taps, 1, most_taps);
}

}  // namespace serve::detail::gpu
