// The back end `sim`, and its factory.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include <serve/core/drafts.hpp>
#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/engine/factory.hpp>
#include <serve/model/footprint.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/sim/sim.hpp>

#include "src/sim/drafter.hpp"
#include "src/support/words.hpp"

namespace serve {
namespace {

std::string in_words(const StepLoad& load) {
  return fmt::format("{} decodes and {} prefill tokens over a context of {}", load.decodes, load.prefill_tokens,
                     load.decode_context + load.prefill_context);
}

ModelDemand demand_of(const ModelShape& shape, const CodecTable& codecs, const DeviceProfile& profile,
                      const SimOptions& options) {
  return ModelDemand::of(shape, codecs, options.parallelism, options.weight_memory, profile.workspace.vision_weights);
}

class SimBackend final : public Backend {
 public:
  SimBackend(const Model& model, const DeviceProfile& profile, const ModelDemand& demand, SimOptions options)
      : costs_(with_derived_rates(profile), demand),
        info_{.name = "sim",
              .device = profile.name,
              .resident_weights = demand.gpus * resident_weights(profile, demand),
              .has_tensors = false,
              .models_time = !options.step_times},
        vocabulary_(model.text_vocabulary),
        step_times_(std::move(options.step_times)),
        step_loads_(std::move(options.step_loads)) {}

  const BackendInfo& info() const override { return info_; }

  void reserve(const PoolExtent& /*extent*/) override { steps_ = 0; }

  void execute(const Batch& batch, BatchOutput& output) override {
    sample(batch, output);
    output.causes = step_times_ ? StepCost{} : costs_.cost(batch.load);
    output.modelled_time = step_times_ ? replay(*step_times_, batch.load) : output.causes.total();
  }

 private:
  void sample(const Batch& batch, BatchOutput& output) const {
    output.sample_counts.clear();
    output.samples.clear();
    for (const Segment& segment : batch.segments) {
      const int count = segment.order.sampling == nullptr ? 0 : 1 + static_cast<int>(segment.right_drafts);
      output.sample_counts.push_back(count);
      for (int i = 0; i < count; ++i) {
        output.samples.push_back({made_up_token(segment.order, segment.order.generated.size() + i)});
      }
    }
  }

  TokenId made_up_token(const SampleOrder& order, std::size_t index) const {
    if (index < order.forced.size()) return order.forced[index];
    auto token = static_cast<TokenId>(random_below(order.seed, index, vocabulary_));
    for (std::size_t tries = 0; tries < order.stop_tokens.size(); ++tries) {
      if (std::cmp_greater_equal(index, order.sampling->min_tokens) ||
          std::ranges::count(order.stop_tokens, token) == 0)
        break;
      token = static_cast<TokenId>((token + 1) % vocabulary_);
    }
    return token;
  }

  Duration replay(const std::vector<Duration>& times, const StepLoad& load) {
    constexpr const char* cause = "give the workload, policies, limits and pool size of the recorded run";
    // A GPU that is planned for a step ahead logs an empty step first. Its time is part of the next one's here.
    Duration lead{};
    if (load.tokens() > 0 && steps_ + 1 < step_loads_.size() && step_loads_[steps_].tokens() == 0)
      lead = times[steps_++];
    if (steps_ == times.size()) {
      throw InputError(fmt::format("the {} step times to replay have run out; {}", times.size(), cause));
    }
    if (steps_ < step_loads_.size() && in_words(load) != in_words(step_loads_[steps_])) {
      throw InputError(fmt::format("step {} has {}, but the step to replay had {}; {}", steps_, in_words(load),
                                   in_words(step_loads_[steps_]), cause));
    }
    return lead + times[steps_++];
  }

  CostModel costs_;
  BackendInfo info_;
  std::uint32_t vocabulary_;
  std::optional<std::vector<Duration>> step_times_;
  std::vector<StepLoad> step_loads_;
  std::size_t steps_ = 0;
};

class SimFactory final : public BackendFactory {
 public:
  /// A replay must have the layout, the front end and the estimates that the real run had.
  explicit SimFactory(const EngineOptions& options)
      : options_(options),
        profile_(detail::chosen_profile(options, options.replay_steps.empty() ? "a10g-vllm" : "cpu")) {}

  BackendTraits traits() const override { return {.simulated = true}; }
  std::shared_ptr<const DeviceProfile> profile() const override { return profile_; }

  SimulatedRuntime runtime() const override {
    const DeviceProfile& profile = *profile_;
    const Runtime::Limits& limits = profile.limits;
    const bool gets_least = !limits.least_on.empty() && limits.least_on == profile.hardware;
    const auto reached = std::ranges::upper_bound(limits.from, gets_least ? 0 : profile.total_memory());
    const auto size = std::max<std::ptrdiff_t>(0, reached - limits.from.begin() - 1);
    return {.pool_layout = profile.pool_layout,
            .scheduler = profile.scheduler,
            .setting = profile.setting,
            .max_num_seqs = static_cast<std::int64_t>(limits.max_num_seqs[size]),
            .max_num_batched_tokens = static_cast<Tokens>(limits.max_num_batched_tokens[size]),
            .max_model_len = profile.max_model_len,
            .fixed_step = profile.fixed_step,
            .plans_ahead = profile.plans_ahead || profile.async_scheduling,
            .async_scheduling = profile.async_scheduling,
            .request_latency = Duration{profile.front_end.latency},
            .request_intake = Duration{profile.front_end.intake},
            .request_work = Duration{profile.front_end.request},
            .prompt_token_work = Duration{profile.front_end.prompt_token}};
  }

  PoolRoom pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& largest_step) const override {
    const ModelDemand demand = demand_of(shape, codecs, *profile_, sim_options());
    const CostModel checked(*profile_, demand);
    return {.most = pool_memory(*profile_, demand,
                                {largest_step.step_tokens, largest_step.step_sequences, largest_step.step_drafts > 0},
                                options_.gpu_memory_utilization),
            .weights = footprint(shard_of(shape, options_.parallelism()), codecs, largest_step.block_size).weights,
            .holder = demand.gpus == 1 ? "the device " + profile_->name
                                       : fmt::format("each of {} x {}", demand.gpus, profile_->name),
            .may_exceed = profile_->fixed_step || !options_.replay_steps.empty()};
  }

  std::optional<int> gpus_needed(const ModelShape& shape, const CodecTable& codecs,
                                 const PoolExtent& largest_step) const override {
    EngineOptions wider = options_;
    for (int& gpus = ++wider.tensor_parallel_size; gpus <= Hardware::Interconnect::sizes.back(); ++gpus) {
      if (options_.weight_memory) wider.weight_memory = *options_.weight_memory * options_.tensor_parallel_size / gpus;
      try {
        const Footprint sizes = footprint(shard_of(shape, wider.parallelism()), codecs, largest_step.block_size);
        if (SimFactory(wider).pool_room(shape, codecs, largest_step).most >= sizes.slot + sizes.page) return gpus;
      } catch (const InputError&) {
        continue;  // The heads cannot be dealt out to so many, or the device has no interconnect.
      }
    }
    return std::nullopt;
  }

  StepTime step_time(const ModelShape& shape, const CodecTable& codecs) const override {
    const CostModel model(*profile_, demand_of(shape, codecs, *profile_, sim_options()));
    return [model](const StepLoad& load) { return model.cost(load).total(); };
  }

  LinkRates links() const override { return profile_->links; }
  double codec_rate() const override { return with_derived_rates(*profile_).arithmetic.generic_codec; }

  DraftModel draft_model() const override {
    const detail::SimulatedDrafter drafter(options_);
    return drafter.is_informed() ? std::bind_front(&detail::SimulatedDrafter::draft, drafter) : DraftModel{};
  }

  std::shared_ptr<Backend> load(const Model& model, const CodecTable& codecs) const override {
    if (options_.loaded_backend) return options_.loaded_backend;
    SimOptions sim = sim_options();
    if (!options_.replay_steps.empty()) {
      sim.step_times.emplace();
      for (const TimedStep& step : read_step_log(options_.replay_steps).steps) {
        sim.step_times->push_back(step.duration);
        sim.step_loads.push_back(step.load);
      }
    }
    return make_sim_backend(model, codecs, *profile_, std::move(sim));
  }

 private:
  SimOptions sim_options() const {
    return {.weight_memory = options_.weight_memory, .parallelism = options_.parallelism()};
  }

  EngineOptions options_;
  std::shared_ptr<const DeviceProfile> profile_;
};

}  // namespace

std::unique_ptr<BackendFactory> sim_factory(const EngineOptions& options) {
  return std::make_unique<SimFactory>(options);
}

std::shared_ptr<const DeviceProfile> detail::chosen_profile(const EngineOptions& options,
                                                            const std::string& otherwise) {
  // One that is given whole has its runtime already.
  DeviceProfile profile = options.profile ? with_derived_rates(*options.profile)
                                          : load_profile(options.device.empty() ? otherwise : options.device);
  if (!options.profile && !options.runtime.empty()) {
    const std::string device = canonical_name(options.device);
    if (device.ends_with("-" + profile.runtime) && profile.runtime != canonical_name(options.runtime)) {
      throw InputError(fmt::format("{} has the runtime {}, and --runtime is {}: name the GPU alone", device,
                                   profile.runtime, options.runtime));
    }
    profile = with_runtime_named(profile, options.runtime);
  }
  if (const std::optional<bool> wanted = options.async_scheduling) {
    profile.async_scheduling = *wanted;
    profile.plans_ahead = false;
  }
  if (const std::optional<Tokens> size = options.max_cudagraph_capture_size) {
    if (profile.host.graph_tokens == 0) {
      throw InputError(
          fmt::format("--max-cudagraph-capture-size: the profile {} captures no step with prefill", profile.name));
    }
    profile.host.graph_tokens = static_cast<double>(*size);
  }
  return std::make_shared<const DeviceProfile>(std::move(profile));
}

std::unique_ptr<Backend> make_sim_backend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile,
                                          SimOptions options) {
  const ModelDemand demand = demand_of(model.shape, codecs, profile, options);
  return std::make_unique<SimBackend>(model, profile, demand, std::move(options));
}

}  // namespace serve
