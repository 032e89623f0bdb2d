#pragma once

#include <filesystem>
#include <memory>

#include "src/model/checkpoint.hpp"

namespace serve::detail {

/// Opens the safetensors files of `folder`, and throws InputError unless they hold just the tensors of `shape`.
/// Like transformers, it unties a head that the config calls tied if the files hold one that is not the embedding.
/// It fills in `shape.stored`.
std::shared_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& folder, ModelShape& shape);

}  // namespace serve::detail
