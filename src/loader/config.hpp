#pragma once

#include <filesystem>

#include <serve/model/shape.hpp>

namespace serve::detail {

/// The shape that a config.json of transformers describes. Throws InputError for one that the layers would not run as
/// transformers does, and for sizes that contradict each other or are past the limits in docs/models.md.
ModelShape read_shape(const std::filesystem::path& config_file);

}  // namespace serve::detail
