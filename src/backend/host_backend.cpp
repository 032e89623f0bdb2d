// The back ends `cpu` and `reference`: HostBackend over each set of kernels.

#include "src/backend/host_backend.hpp"

#include <cmath>
#include <map>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>
#include <serve/sim/demand.hpp>

#include "kernels/cpu/kernels.hpp"
#include "kernels/reference/kernels.hpp"
#include "src/backend/factory.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

KernelFamily family_of(Role role) {
  if (role == Role::head) return KernelFamily::head;
  const bool in_mlp = role == Role::mlp_gate || role == Role::mlp_up || role == Role::mlp_down;
  return in_mlp ? KernelFamily::mlp : KernelFamily::projections;
}

}  // namespace

StepWork::StepWork(const ModelShape& shape, const CodecTable& codecs) {
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (!tensor.role || tensor.role == Role::embedding) continue;
    KernelUse& unit = tensor.role == Role::delta_gate ? gates_ : units_[family_of(*tensor.role)];
    unit.bytes += static_cast<double>(nominal_bytes(tensor, codecs));
    unit.operations += 2.0 * tensor.elements();
  }
  const ModelWork work = work_of(shape);
  const Tokens block_size = fitting_block_size(codecs, 1);
  const Footprint sizes = footprint(shape, codecs, block_size);
  units_[KernelFamily::attention] = {.bytes = static_cast<double>(sizes.page) / static_cast<double>(block_size),
                                     .operations = work.per_pair};
  units_[KernelFamily::delta_net] = {.bytes = static_cast<double>(sizes.state_traffic), .operations = work.per_update};
  units_[KernelFamily::sampling].bytes = static_cast<double>(shape.vocabulary * sizeof(float));
  const SparseDemand sparse = ModelDemand::of(shape, codecs).sparse;
  if (sparse.tokens == 0) return;
  sparse_share_ = sparse.layers.bytes / units_[KernelFamily::attention].bytes;
  summary_share_ = sparse.summary_bytes / units_[KernelFamily::attention].bytes;
  sparse_tokens_ = sparse.tokens;
}

KernelProfile StepWork::of(const StepLoad& load) const {
  KernelProfile work;
  const auto count = [&](KernelFamily family, std::int64_t readings, std::int64_t uses) {
    work[family] = {.bytes = units_[family].bytes * readings, .operations = units_[family].operations * uses};
  };
  count(KernelFamily::projections, load.tokens() > 0 ? 1 : 0, load.tokens());
  count(KernelFamily::mlp, load.tokens() > 0 ? 1 : 0, load.tokens());
  count(KernelFamily::head, (load.logit_rows > 0 ? 1 : 0) + load.mtp_rounds, load.logit_rows + load.mtp_guesses);
  // Of `all` tokens, `skipped` are not read in the sparse layers, whose queries read summaries and some pages instead.
  const auto in_effect = [&](std::int64_t all, std::int64_t skipped) {
    const auto scored = static_cast<double>(load.sparse_decode_context + load.sparse_prefill_pairs);
    return std::llround(static_cast<double>(all) * (1 - summary_share_) + summary_share_ * scored +
                        sparse_share_ * static_cast<double>(load.sparse_queries * sparse_tokens_ - skipped));
  };
  count(KernelFamily::attention,
        in_effect(load.decode_context + load.prefill_context, load.sparse_decode_context + load.sparse_prefill_context),
        in_effect(load.decode_context + load.prefill_pairs, load.sparse_decode_context + load.sparse_prefill_pairs));
  count(KernelFamily::delta_net, load.decodes + load.prefills + load.verifications + load.state_copies, load.tokens());
  work[KernelFamily::delta_net].bytes += load.tokens() > 0 ? gates_.bytes : 0;
  work[KernelFamily::delta_net].operations += gates_.operations * static_cast<double>(load.tokens());
  count(KernelFamily::sampling, load.logit_rows + load.mtp_guesses, 0);
  return work;
}

const InstructionSet& find_instruction_set(std::string_view name) {
  const std::vector<const InstructionSet*> runnable = runnable_instruction_sets();
  for (const InstructionSet* set : runnable) {
    if (name.empty() || set->name == name) return *set;
  }
  const std::map<std::string, std::string_view, std::less<>> needs{{"avx512", "AVX-512 with VNNI and BF16"},
                                                                   {"avx512-vnni", "AVX-512 with VNNI"},
                                                                   {"avx-vnni", "AVX2 with AVX-VNNI"},
                                                                   {"avx2", "AVX2 and FMA"}};
  const auto known = needs.find(name);
  if (known == needs.end()) {
    throw InputError(unknown_name("instruction set", name, {"avx512", "avx512-vnni", "avx-vnni", "avx2", "portable"}));
  }
  throw InputError(fmt::format("this processor lacks the instruction set '{}' (which needs {}); its best is '{}'", name,
                               known->second, runnable.front()->name));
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

#if SERVE_HAS_KOKKOS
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
#else
std::unique_ptr<Backend> make_reference_backend(const Model&, const CodecTable&, const BackendOptions&) {
  throw InputError("the back end 'reference' needs Kokkos, which was not found when ServeLab was built");
}
#endif

bool has_reference_backend() { return SERVE_HAS_KOKKOS != 0; }

}  // namespace serve::detail
