#include "src/backend/step_work.hpp"

#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>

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
    KernelUse& unit = units_[family_of(*tensor.role)];
    unit.bytes += static_cast<double>(nominal_bytes(tensor, codecs));
    unit.operations += 2.0 * tensor.elements();
  }
  const ModelWork work = work_of(shape);
  const Tokens block_size = fitting_block_size(codecs, 1);
  const Footprint sizes = footprint(shape, codecs, block_size);
  units_[KernelFamily::attention] = {.bytes = static_cast<double>(sizes.page) / static_cast<double>(block_size),
                                     .operations = work.per_pair};
  units_[KernelFamily::delta_net] = {.bytes = 2.0 * (sizes.slot - sizes.kv_window), .operations = work.per_update};
  units_[KernelFamily::sampling].bytes = static_cast<double>(shape.vocabulary * sizeof(float));
}

KernelProfile StepWork::of(const StepLoad& load) const {
  KernelProfile work;
  const auto count = [&](KernelFamily family, std::int64_t readings, std::int64_t uses) {
    work[family] = {.bytes = units_[family].bytes * readings, .operations = units_[family].operations * uses};
  };
  count(KernelFamily::projections, load.tokens() > 0 ? 1 : 0, load.tokens());
  count(KernelFamily::mlp, load.tokens() > 0 ? 1 : 0, load.tokens());
  count(KernelFamily::head, (load.logit_rows > 0 ? 1 : 0) + load.mtp_rounds, load.logit_rows + load.mtp_guesses);
  count(KernelFamily::attention, load.decode_context + load.prefill_context, load.decode_context + load.prefill_pairs);
  count(KernelFamily::delta_net, load.decodes + load.prefills + load.verifications + load.state_copies, load.tokens());
  count(KernelFamily::sampling, load.logit_rows + load.mtp_guesses, 0);
  return work;
}

}  // namespace serve::detail
