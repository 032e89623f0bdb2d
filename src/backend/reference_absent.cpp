// Takes the place of this folder's other sources in a build without Kokkos.

#include <serve/core/error.hpp>

#include "src/backend/factory.hpp"

namespace serve::detail {

std::unique_ptr<Backend> make_reference_backend(const Model&, const CodecTable&, const BackendOptions&) {
  throw InputError("the back end 'reference' needs Kokkos, which was not found when ServeLab was built");
}

bool has_reference_backend() { return false; }

}  // namespace serve::detail
