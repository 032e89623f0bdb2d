#include "src/backend/factory.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/format.h>
#include <sys/resource.h>

#include <serve/model/footprint.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/sim/sim.hpp>

#include "src/support/machine.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace detail {
namespace {

struct BackendKind {
  std::string_view name;
  BackendTraits traits;
  decltype(&make_cpu_backend) make;
};

constexpr std::array backend_kinds{
    BackendKind{"cpu", {.has_instruction_sets = true, .times_kernels = true}, make_cpu_backend},
    BackendKind{"cuda",
                {.on_gpu = true, .has_graphs = true, .verifies_drafts_in_kv_window = false, .runs_ahead = true},
                make_cuda_backend},
    BackendKind{"reference", {.times_kernels = true}, make_reference_backend},
    BackendKind{"sim", {.simulated = true}, nullptr}};

const BackendKind& kind_named(std::string_view name) {
  const auto* found = std::ranges::find(backend_kinds, name, &BackendKind::name);
  if (found == backend_kinds.end()) throw InputError(unknown_name("back end", name, backend_names()));
  return *found;
}

/// A back end that is loaded already goes before the one that the options name.
BackendTraits traits_for(const EngineOptions& options) {
  if (!options.loaded_backend) return kind_named(options.backend).traits;
  const BackendInfo& info = options.loaded_backend->info();
  BackendTraits traits = backend_traits(info.name);
  traits.simulated = !info.has_tensors;
  traits.on_gpu = info.device_memory.has_value();
  return traits;
}

/// A host reserves addresses for the whole budget in pages, in slots and in saved states.
Bytes within_address_limit(Bytes room) {
  rlimit limit{};
  return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? room / 4 : room;
}

/// Of the back ends that have tensors. Their profile serves Step::estimate alone.
class RealFactory final : public BackendFactory {
 public:
  RealFactory(const EngineOptions& options, CalibrationSource calibration)
      : options_(options), traits_(traits_for(options)), calibration_(std::move(calibration)) {}

  BackendTraits traits() const override { return traits_; }
  SimulatedRuntime runtime() const override { return {.async_scheduling = options_.async_scheduling.value_or(false)}; }

  std::shared_ptr<const DeviceProfile> profile() const override {
    if (is_described()) return chosen_profile(options_, usual_profile());
    DeviceProfile none;
    none.name = "none";
    return std::make_shared<const DeviceProfile>(std::move(none));
  }

  PoolRoom pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& largest_step) const override {
    Backend* loaded = options_.loaded_backend.get();
    // What is free now is what the fleet's pools have left, and says nothing of whether one of them fits.
    if (loaded != nullptr && loaded->is_share()) return {.most = std::numeric_limits<Bytes>::max()};
    const Bytes weights = footprint(shape, codecs, largest_step.block_size).lowered_weights;
    const Bytes host_tier = options_.host_memory.value_or(0);
    const Bytes for_host_tier = usable_memory() - (traits_.on_gpu || loaded != nullptr ? 0 : weights);
    if (host_tier > 0 && host_tier >= for_host_tier) {
      throw InputError(fmt::format("--host-memory {} does not fit: this machine has room for {}",
                                   format_size(host_tier), format_size(std::max<Bytes>(0, for_host_tier))));
    }
    if (traits_.on_gpu) {
      return {.most = gpu_pool_room(
                  shape, codecs, largest_step,
                  {.threads = 1, .enforce_eager = options_.enforce_eager, .batch_invariant = options_.batch_invariant},
                  loaded, options_.gpu_memory_utilization.value_or(1)),
              .weights = weights,
              .holder = gpu_name()};
    }
    const double share = options_.gpu_memory_utilization.value_or(Hardware::usable_share) / Hardware::usable_share;
    const double usable = share * static_cast<double>(usable_memory());
    const Bytes most = static_cast<Bytes>(usable) - (loaded != nullptr ? 0 : weights) - host_tier;
    return {.most = most,
            .by_default = within_address_limit(most),
            .weights = weights,
            .holder = host_tier > 0 ? "this machine, less --host-memory," : "this machine"};
  }

  StepTime step_time(const ModelShape& shape, const CodecTable& codecs) const override {
    if (!is_described()) return {};
    return [model = CostModel(*profile(), shape, codecs)](const StepLoad& load) { return model.cost(load).total(); };
  }

  LinkRates links() const override { return profile()->links; }

  std::shared_ptr<Backend> load(const Model& model, const CodecTable& codecs) const override {
    if (options_.loaded_backend) return options_.loaded_backend;
    return load_backend(model, codecs,
                        {.name = options_.backend,
                         .threads = options_.threads,
                         .instruction_set = options_.instruction_set,
                         .seed = options_.seed,
                         .progress = options_.progress,
                         .enforce_eager = options_.enforce_eager,
                         .batch_invariant = options_.batch_invariant,
                         .calibration = calibration_});
  }

 private:
  /// Empty for a GPU that no shipped profile describes.
  std::string usual_profile() const {
    if (!traits_.on_gpu) return "cpu";
    return profile_of_gpu(options_.loaded_backend ? options_.loaded_backend->info().device : gpu_name());
  }

  bool is_described() const { return options_.profile || !options_.device.empty() || !usual_profile().empty(); }

  EngineOptions options_;
  BackendTraits traits_;
  CalibrationSource calibration_;
};

}  // namespace

#if !SERVE_HAS_CUDA
[[noreturn]] static void refuse_cuda() {
  throw InputError("this build has no back end 'cuda': it was configured without nvcc, or with SERVE_CUDA off");
}
std::unique_ptr<Backend> make_cuda_backend(const Model&, const CodecTable&, const BackendOptions&) { refuse_cuda(); }
std::string gpu_name() { refuse_cuda(); }
Bytes gpu_pool_room(const ModelShape&, const CodecTable&, const PoolExtent&, const BackendOptions&, Backend*, double) {
  refuse_cuda();
}
#endif

std::string profile_of_gpu(std::string_view name) {
  // Whole names, since the PCIe, 40 GB and laptop cards of these families have other rates.
  constexpr std::array<std::pair<std::string_view, const char*>, 8> known{
      {{"NVIDIA A10G", "a10g"},
       {"NVIDIA B200", "b200"},
       {"NVIDIA L40S", "l40s"},
       {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtxpro6000"},
       {"NVIDIA A100-SXM4-80GB", "a100"},
       {"NVIDIA H100 80GB HBM3", "h100"},
       {"NVIDIA H200", "h200"},
       {"NVIDIA GeForce RTX 4090", "rtx4090"}}};
  for (const auto& [gpu, profile] : known) {
    if (name == gpu) return profile;
  }
  return {};
}

std::unique_ptr<BackendFactory> make_factory(const EngineOptions& options, CalibrationSource calibration) {
  if (traits_for(options).simulated) return sim_factory(options);
  return std::make_unique<RealFactory>(options, std::move(calibration));
}

std::unique_ptr<Backend> load_backend(const Model& model, const CodecTable& codecs, const BackendOptions& options) {
  const BackendKind& kind = kind_named(options.name);
  if (kind.traits.simulated) throw InputError("this needs a back end with tensors, such as cpu, and sim has none");
  require_runnable_layers(model.shape, kind.name);
  return kind.make(model, codecs, options);
}

}  // namespace detail

std::vector<std::string> backend_names() {
  std::vector<std::string> names(detail::backend_kinds.size());
  std::ranges::transform(detail::backend_kinds, names.begin(), &detail::BackendKind::name);
  return names;
}

BackendTraits backend_traits(std::string_view name) {
  const auto* found = std::ranges::find(detail::backend_kinds, name, &detail::BackendKind::name);
  return found == detail::backend_kinds.end() ? BackendTraits{} : found->traits;
}

}  // namespace serve
