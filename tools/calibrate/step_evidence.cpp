#include "tools/calibrate/step_evidence.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/backend/factory.hpp"
#include "src/support/machine.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

/// What this machine or its GPU has left for a pool once the weights are loaded.
Bytes pool_room(const Model& model, const CodecTable& codecs, bool on_gpu, const ProbeOptions& probe) {
  const Bytes weights = footprint(model.shape, codecs, 1).weights;
  const PoolExtent largest_step{.block_size = fitting_block_size(codecs, 16),
                                .step_tokens = probe.step_tokens + probe.sequences,
                                .step_sequences = probe.sequences};
  const Bytes usable =
      on_gpu ? weights + gpu_pool_room(model.shape, codecs, largest_step, {.threads = 1}) : usable_memory();
  if (weights >= usable) {
    throw InputError(fmt::format("{} does not fit in memory: its weights take {}, and {} has room for {}", model.name,
                                 format_size(weights), on_gpu ? gpu_name() : "this machine",
                                 format_size(std::max<Bytes>(0, usable))));
  }
  return usable - weights;
}

void choose_codecs(const Catalogue& policies, const EngineSettings& settings, Evidence& evidence) {
  evidence.quant = std::make_unique<AnyQuant>(policies.quant(settings.policies.quant));
  Wiring wiring;
  wire(*evidence.quant, wiring);
  for (const auto& [key, value] : settings.options.settings) {
    wiring.parameters.set(key, value);
  }
  evidence.quant->choose(evidence.codecs);
}

void agree_with_earlier_logs(const std::string& path, const std::string& stated, std::string& known) {
  if (known.empty()) known = stated;
  if (stated.empty() || stated == known) return;
  throw InputError(fmt::format("{}: its steps are of {}, but an earlier log's are of {}", path, stated, known));
}

/// Steps fit another model's sizes just as well, with wrong constants. So nothing is assumed.
void default_to_logged(std::string_view flag, const std::string& logged, std::string& given, Evidence& evidence) {
  if (given.empty() && logged.empty()) throw InputError(fmt::format("the step logs name no {0}; give --{0}", flag));
  if (given.empty()) given = logged;
  if (!logged.empty() && canonical_name(given) != canonical_name(logged)) {
    evidence.notices.push_back(
        fmt::format("the step logs are of {}, which is taken to be --{} {}", logged, flag, given));
  }
}

}  // namespace

Evidence evidence_from_probe(const Catalogue& policies, EngineSettings settings, ProbeOptions limits) {
  EngineOptions& options = settings.options;
  if (backend_traits(options.backend).simulated)
    throw InputError("the sim back end has no times of its own to measure");
  const EngineSettings defaults;
  if (settings.model.empty()) settings.model = defaults.model;
  if (settings.policies.quant.empty()) settings.policies.quant = defaults.policies.quant;
  Evidence evidence;
  choose_codecs(policies, settings, evidence);
  const CodecTable& codecs = evidence.codecs;
  options.seed = limits.seed;
  const Model model = open_model(settings.model, options.progress);

  const bool on_gpu = backend_traits(options.backend).on_gpu;
  const Bytes room = pool_room(model, codecs, on_gpu, limits);
  const std::shared_ptr<Backend> backend = backend_factory(options)->load(model, codecs);
  const BackendInfo& info = backend->info();
  limits.memory = on_gpu ? room : std::min(limits.memory, room);  // A GPU has to show its large batches.
  limits.block_size = options.block_size.value_or(fitting_block_size(codecs, limits.block_size));
  limits.progress = options.progress;
  evidence.steps = probe(*backend, model, codecs, limits);
  evidence.shape = model.shape;
  evidence.description =
      fmt::format("{} on {}{}, probed with {} in {}", info.name, info.device,
                  on_gpu ? "" : fmt::format(" with {} threads", info.threads), model.name, settings.policies.quant);
  evidence.memory = room + info.resident_weights;
  return evidence;
}

Evidence evidence_from_logs(const Catalogue& policies, EngineSettings settings, const std::vector<std::string>& logs) {
  Evidence evidence;
  StepLog first;
  for (const std::string& path : logs) {
    const StepLog log = read_step_log(path);
    agree_with_earlier_logs(path, log.model, first.model);
    agree_with_earlier_logs(path, log.quant, first.quant);
    agree_with_earlier_logs(path, log.backend, first.backend);
    evidence.steps.insert(evidence.steps.end(), log.steps.begin(), log.steps.end());
  }
  default_to_logged("model", first.model, settings.model, evidence);
  default_to_logged("quant", first.quant, settings.policies.quant, evidence);
  choose_codecs(policies, settings, evidence);
  evidence.shape = open_model_shape(settings.model, settings.options.progress).shape;
  evidence.simulated = backend_traits(first.backend).simulated;
  evidence.description = fmt::format("Fitted to {}steps of {} in {}", evidence.simulated ? "simulated " : "",
                                     settings.model, settings.policies.quant);
  return evidence;
}

std::string residuals_csv(const Evidence& evidence, const DeviceProfile& profile) {
  const CostModel costs(profile, evidence.shape, evidence.codecs);
  std::string table = "decodes,prefills,prefill_tokens,decode_context,prefill_context,measured_s,predicted_s\n";
  for (const auto& [load, duration] : evidence.steps) {
    table +=
        fmt::format("{},{},{},{},{},{:.6g},{:.6g}\n", load.decodes, load.prefills, load.prefill_tokens,
                    load.decode_context, load.prefill_context, seconds(duration), seconds(costs.cost(load).total()));
  }
  return table;
}

}  // namespace serve::detail
