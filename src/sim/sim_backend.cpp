#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/sim/cost_model.hpp>
#include <serve/sim/sim.hpp>

namespace serve {
namespace {

std::string in_words(const StepLoad& load) {
  return fmt::format("{} decodes and {} prefill tokens over a context of {}", load.decodes, load.prefill_tokens,
                     load.decode_context + load.prefill_context);
}

class SimBackend final : public Backend {
 public:
  SimBackend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile, SimOptions options)
      : costs_(profile, model.shape, codecs, options.weight_memory),
        info_{
            .name = "sim", .device = profile.name, .resident_weights = costs_.resident_weights(), .has_tensors = false},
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
    if (steps_ == times.size()) {
      throw InputError(fmt::format("the {} step times to replay have run out; {}", times.size(), cause));
    }
    if (steps_ < step_loads_.size() && in_words(load) != in_words(step_loads_[steps_])) {
      throw InputError(fmt::format("step {} has {}, but the step to replay had {}; {}", steps_, in_words(load),
                                   in_words(step_loads_[steps_]), cause));
    }
    return times[steps_++];
  }

  CostModel costs_;
  BackendInfo info_;
  std::uint32_t vocabulary_;
  std::optional<std::vector<Duration>> step_times_;
  std::vector<StepLoad> step_loads_;
  std::size_t steps_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_sim_backend(const Model& model, const CodecTable& codecs, const DeviceProfile& profile,
                                          SimOptions options) {
  return std::make_unique<SimBackend>(model, codecs, profile, std::move(options));
}

}  // namespace serve
