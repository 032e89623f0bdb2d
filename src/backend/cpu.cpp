#include "src/backend/cpu.hpp"

#include "kernels/cpu/kernels.hpp"
#include "src/backend/host_backend.hpp"

namespace serve::detail {

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options) {
  const InstructionSet& set = find_instruction_set(options.instruction_set);
  return std::make_unique<HostBackend<CpuKernels>>(model, codecs, options, set.strip_width, set.exponentials, set);
}

}  // namespace serve::detail
