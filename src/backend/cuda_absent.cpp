// Takes the back end's place in a build without the CUDA toolkit.

#include <serve/core/error.hpp>

#include "src/backend/factory.hpp"

namespace serve::detail {
namespace {

[[noreturn]] void refuse_cuda() {
  throw InputError("this build has no back end 'cuda': it was configured without nvcc, or with SERVE_CUDA off");
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(const Model&, const CodecTable&, const BackendOptions&) { refuse_cuda(); }
std::string gpu_name() { refuse_cuda(); }
Bytes gpu_pool_room(const ModelShape&, const CodecTable&, const PoolExtent&, std::optional<Bytes>, double) {
  refuse_cuda();
}

}  // namespace serve::detail
