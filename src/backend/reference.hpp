#pragma once

#include <serve/engine/backend.hpp>

namespace serve::detail {

/// Throws InputError in a build without Kokkos.
std::unique_ptr<Backend> make_reference_backend(const Model& model, const CodecTable& codecs,
                                                const BackendOptions& options);

/// Whether this build has it.
bool has_reference_backend();

}  // namespace serve::detail
