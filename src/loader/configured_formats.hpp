#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <serve/model/shape.hpp>

namespace serve::detail {

/// What a config says each matrix is stored as, for `sim`, which has no tensors to ask. Empty if it is not quantized.
/// Scales are taken to have 16 bits unless their format has its own.
std::map<std::string, StoredFormat> configured_formats(const std::filesystem::path& config_file,
                                                       const ModelShape& shape);

}  // namespace serve::detail
