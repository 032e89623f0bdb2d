// The back end `sim`, and its factory.

#include <algorithm>
#include <array>
#include <functional>
#include <map>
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

#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"

namespace serve::detail {
namespace {

// Stands in for the drafter where there is no text to draft from: it says how many draft tokens there are, and how many
// are right.

class SimulatedDrafter {
 public:
  /// Throws InputError for rates that cannot be, or a file that has none.
  explicit SimulatedDrafter(const EngineOptions& options);

  /// Whether it was given rates or a record.
  bool is_informed() const { return replays_ || !right_.empty(); }
  /// It depends on its arguments alone, so schedulers that are compared meet the same luck.
  DraftOffer draft(RequestId request, std::uint64_t seed, Tokens position) const;

 private:
  void replay(const std::vector<Drafted>& drafts);
  void take_rates(const EngineOptions& options);

  std::vector<double> offered_;  ///< By position: the chance that a decoding request has a draft token there.
  std::vector<double> right_;    ///< The chance that such a draft token, and all before it, are right.
  bool replays_ = false;
  std::map<std::pair<RequestId, Tokens>, DraftOffer> recorded_;
};

constexpr Bytes largest_result_file = Bytes{256} << 20;

bool are_falling_shares(const std::vector<double>& rates) {
  return std::ranges::all_of(rates, [](double rate) { return rate >= 0 && rate <= 1; }) &&
         std::ranges::is_sorted(rates, std::greater{});
}

/// Empty if the result has no such key.
std::vector<double> rates_in(const Json& result, const char* key, const std::string& file) {
  const Json* list = result.is_object() ? find_member(result, key) : nullptr;
  if (list == nullptr) return {};
  if (!list->is_array() || !std::ranges::all_of(*list, &Json::is_number) || !are_falling_shares(*list)) {
    throw InputError(fmt::format("{}: \"{}\" must be a list of numbers from 0 to 1 that never rise", file, key));
  }
  return *list;
}

/// How many of the first chances come true, if one draw decides them all.
Tokens run_length(const std::vector<double>& chances, double unit) {
  return std::ranges::find_if(chances, [&](double chance) { return unit >= chance; }) - chances.begin();
}

SimulatedDrafter::SimulatedDrafter(const EngineOptions& options) {
  if (options.replay_drafts) {
    replay(*options.replay_drafts);
  } else if (!options.replay_steps.empty()) {
    replay(read_step_log(options.replay_steps).drafts);
  } else {
    take_rates(options);
  }
}

void SimulatedDrafter::replay(const std::vector<Drafted>& drafts) {
  replays_ = true;
  for (const Drafted& draft : drafts) {
    recorded_[{draft.request, draft.position}] = {draft.offered, draft.accepted};
  }
}

void SimulatedDrafter::take_rates(const EngineOptions& options) {
  const std::string& file = options.acceptance_from;
  right_ = options.acceptance;
  if (!are_falling_shares(right_)) {
    throw InputError("--acceptance: a guess counts only if those before it do, so the rates fall from 1 towards 0");
  }
  if (!file.empty()) {
    if (!right_.empty()) throw InputError("give --acceptance or --acceptance-from, not both");
    const Json result = read_json(file, largest_result_file);
    const Json* version = result.is_object() ? find_member(result, "format_version") : nullptr;  // vLLM's have none.
    if (version != nullptr && *version != result_format_version) {
      throw InputError(fmt::format("{}: this ServeLab reads only version {}", file, result_format_version));
    }
    right_ = rates_in(result, "spec_decode_per_position_acceptance_rates", file);
    offered_ = rates_in(result, "spec_decode_per_position_draft_rates", file);
    if (right_.empty()) throw InputError(file + " is not the result of a run with a drafter");
  }
  if (right_.empty()) return;
  if (std::ssize(right_) < options.draft_tokens) {
    throw InputError(fmt::format("{} has rates for {} positions, and --draft-tokens is {}",
                                 file.empty() ? "--acceptance" : file, right_.size(), options.draft_tokens));
  }
  if (offered_.empty()) offered_.assign(right_.size(), 1);
  offered_.resize(right_.size());
  const double draft_rate = offered_.front();
  for (std::size_t i = 0; i < right_.size(); ++i) {
    // The given rates are shares of all drafts, some of which are too short to have this position.
    const double long_enough = draft_rate > 0 ? offered_[i] / draft_rate : 0;
    right_[i] = long_enough > 0 ? right_[i] / long_enough : 0;
    offered_[i] = long_enough * options.draft_rate.value_or(draft_rate);
  }
}

DraftOffer SimulatedDrafter::draft(RequestId request, std::uint64_t seed, Tokens position) const {
  if (replays_) {
    const auto found = recorded_.find({request, position});
    return found == recorded_.end() ? DraftOffer{} : found->second;
  }
  const std::uint64_t stream = scramble(~seed);  // Apart from the one that the request's tokens come from.
  return {run_length(offered_, random_unit(stream, 2 * position)),
          run_length(right_, random_unit(stream, 2 * position + 1))};
}

}  // namespace
}  // namespace serve::detail

namespace serve {
namespace {

std::string in_words(const StepLoad& load) {
  return fmt::format("{} decodes and {} prefill tokens over a context of {}", load.decodes, load.prefill_tokens,
                     load.decode_context + load.prefill_context);
}

class SimBackend final : public Backend {
 public:
  SimBackend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile, SimOptions options)
      : shape_(model.shape),
        codecs_(codecs),
        costs_(profile, model.shape, codecs, options.weight_memory),
        info_{
            .name = "sim", .device = profile.name, .resident_weights = costs_.resident_weights(), .has_tensors = false},
        vocabulary_(model.text_vocabulary),
        step_times_(std::move(options.step_times)),
        step_loads_(std::move(options.step_loads)) {}

  const BackendInfo& info() const override { return info_; }

  void reserve(const PoolExtent& extent) override {
    steps_ = 0;
    block_size_ = extent.block_size;
    sizes_.reset();
  }

  Bytes size_of(const PoolItem& item) const override {
    if (!sizes_) sizes_ = footprint(shape_, codecs_, block_size_);
    return std::array{sizes_->page, sizes_->slot, sizes_->saved_state}[item.index()];
  }

  void execute(const Batch& batch, BatchOutput& output) override {
    sample(batch, output);
    output.causes = step_times_ ? StepCost{} : costs_.cost(batch.load);
    output.modelled_time = step_times_ ? replay(*step_times_, batch.load) : output.causes.total();
    output.copy_ends.clear();
    for (const Copy& copy : batch.copies) {
      if (copy.link == nullptr) throw Error("a copy on sim needs a link, or it would take no time");
      output.copy_ends.push_back(copy.link->carry(size_of(copy.item), batch.start));
    }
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
    if (steps_ == times.size()) {
      throw InputError(fmt::format("the {} step times to replay have run out; {}", times.size(), cause));
    }
    if (steps_ < step_loads_.size() && in_words(load) != in_words(step_loads_[steps_])) {
      throw InputError(fmt::format("step {} has {}, but the step to replay had {}; {}", steps_, in_words(load),
                                   in_words(step_loads_[steps_]), cause));
    }
    return times[steps_++];
  }

  ModelShape shape_;
  CodecTable codecs_;
  Tokens block_size_ = 1;
  mutable std::optional<Footprint> sizes_;  ///< Worked out at the first copy.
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
    return {.pool_layout = profile_->vllm_layout ? PoolLayout::vllm : PoolLayout::native,
            .max_model_len = profile_->max_model_len,
            .fixed_step = profile_->fixed_step,
            .plans_ahead = profile_->plans_ahead,
            .request_latency = profile_->request_latency,
            .request_intake = profile_->request_intake};
  }

  PoolRoom pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& largest_step) const override {
    const DeviceProfile::Memory& memory = profile_->memory;
    const double for_drafts = largest_step.step_drafts > 0 ? memory.speculation_workspace : 0;
    const double withheld = for_drafts - detail::utilization_beyond_usual(options_) * memory.usable;
    return {.most = costs(shape, codecs).cache_memory() - static_cast<Bytes>(withheld),
            .weights = footprint(shape, codecs, largest_step.block_size).weights,
            .holder = "the device " + profile_->name,
            .may_exceed = profile_->fixed_step || !options_.replay_steps.empty()};
  }

  StepTime step_time(const ModelShape& shape, const CodecTable& codecs) const override {
    return [model = costs(shape, codecs)](const StepLoad& load) { return model.cost(load).total(); };
  }

  DraftModel draft_model() const override {
    const detail::SimulatedDrafter drafter(options_);
    return drafter.is_informed() ? std::bind_front(&detail::SimulatedDrafter::draft, drafter) : DraftModel{};
  }

  std::shared_ptr<Backend> load(const Model& model, const CodecTable& codecs) const override {
    if (options_.loaded_backend) return options_.loaded_backend;
    SimOptions sim{.weight_memory = options_.weight_memory};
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
  CostModel costs(const ModelShape& shape, const CodecTable& codecs) const {
    return {*profile_, shape, codecs, options_.weight_memory};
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
  if (options.profile) return std::make_shared<const DeviceProfile>(with_derived_rates(*options.profile));
  return std::make_shared<const DeviceProfile>(load_profile(options.device.empty() ? otherwise : options.device));
}

std::unique_ptr<Backend> make_sim_backend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile,
                                          SimOptions options) {
  return std::make_unique<SimBackend>(model, codecs, profile, std::move(options));
}

}  // namespace serve
