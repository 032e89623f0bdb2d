#pragma once
// What the rest of the library sees of the CUDA back end. It needs no CUDA header. In a build without the toolkit, and
// on a machine without a GPU, each function throws an InputError that says so.

#include <memory>
#include <optional>
#include <string>

#include <serve/engine/backend.hpp>

namespace serve::detail {

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options);

std::string gpu_name();

/// The largest budget that a pool can have, given the block size and the largest step of `extent`; negative if the
/// weights alone do not fit. `beside_weights` is BackendInfo::device_memory, if they are loaded already.
Bytes gpu_pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& extent,
                    std::optional<Bytes> beside_weights = std::nullopt, double share_of_free = 1);

}  // namespace serve::detail
