#pragma once

#include <serve/engine/backend.hpp>

namespace serve::detail {

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options);

}  // namespace serve::detail
