#include <serve/core/error.hpp>

#include "kernels/reference/kernels.hpp"
#include "src/backend/factory.hpp"
#include "src/backend/host_backend.hpp"

namespace serve::detail {

std::unique_ptr<Backend> make_reference_backend(const Model& model, const CodecTable& codecs,
                                                const BackendOptions& options) {
  if (!options.instruction_set.empty()) {
    throw InputError("the back end 'reference' has no choice of instruction set; that is for 'cpu'");
  }
  auto backend =
      std::make_unique<HostBackend<ReferenceKernels>>(model, codecs, options, 0, plain_exponentials, Region{});
  backend->description().activations = "fp32";
  backend->description().threads = ReferenceKernels::threads();
  return backend;
}

bool has_reference_backend() { return true; }

}  // namespace serve::detail
