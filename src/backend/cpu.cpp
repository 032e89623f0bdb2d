#include <fmt/format.h>

#include "kernels/cpu/kernels.hpp"
#include "src/backend/factory.hpp"
#include "src/backend/host_backend.hpp"
#include "src/support/words.hpp"

namespace serve::detail {

const InstructionSet& find_instruction_set(std::string_view name) {
  const std::vector<const InstructionSet*> runnable = runnable_instruction_sets();
  for (const InstructionSet* set : runnable) {
    if (name.empty() || set->name == name) return *set;
  }
  if (name != "avx512" && name != "avx2") {
    throw InputError(unknown_name("instruction set", name, {"avx512", "avx2", "portable"}));
  }
  throw InputError(fmt::format("this processor lacks the instruction set '{}' (which needs {}); its best is '{}'", name,
                               name == "avx2" ? "AVX2 and FMA" : "AVX-512 with VNNI and BF16", runnable.front()->name));
}

Region room_for_cpu_matrices(const ModelShape& shape, const CodecTable& codecs, const InstructionSet& set) {
  Bytes bytes = 0;
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (tensor.role) bytes += PackedMatrix::bytes(format_of(tensor, codecs).lowered(), set.panel_width);
  }
  return {bytes, Region::Pages::huge};
}

std::unique_ptr<Backend> make_cpu_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options) {
  const InstructionSet& set = find_instruction_set(options.instruction_set);
  const Region matrices = room_for_cpu_matrices(model.shape, codecs, set);
  auto backend = std::make_unique<HostBackend<CpuKernels>>(model, codecs, options, set.strip_width, set.exponentials,
                                                           matrices, set, matrices.data());
  backend->description().instruction_set = set.name;
  backend->description().activations = backend->kernels().activations();
  return backend;
}

}  // namespace serve::detail
