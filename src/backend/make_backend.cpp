#include <serve/core/error.hpp>
#include <serve/engine/backend.hpp>

#include "src/backend/backend_names.hpp"
#include "src/backend/cpu.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/reference.hpp"
#include "src/support/words.hpp"

namespace serve {

std::unique_ptr<Backend> make_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options) {
  if (options.name == "cpu") return detail::make_cpu_backend(model, codecs, options);
  if (options.name == "cuda") return detail::make_cuda_backend(model, codecs, options);
  if (options.name == "reference") return detail::make_reference_backend(model, codecs, options);
  if (options.name == "sim") throw InputError("this needs a back end with tensors, such as cpu, and sim has none");
  throw InputError(detail::unknown_name("back end", options.name, detail::backend_names()));
}

}  // namespace serve
