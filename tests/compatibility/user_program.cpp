// A program that follows the released manual, and uses only what that showed. If it stops compiling or passing, the
// change to the library has broken its users too.
//
// Its argument is the folder of the tiny test checkpoint.

#include <cmath>
#include <iostream>
#include <source_location>

#include <serve/engine.hpp>
#include <serve/policies/cache/lru.hpp>
#include <serve/policies/cache/none.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/kv_fp8.hpp>
#include <serve/policies/scheduler/sarathi.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>
#include <serve/policy/by_key.hpp>
#include <serve/policy/by_score.hpp>
#include <serve/policy/quant_scope.hpp>
#include <serve/policy/ranked.hpp>
#include <serve/quant/quantizer.hpp>
#include <serve/quant/rounding.hpp>
#include <serve/study/catalogue.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/program.hpp>
#include <serve/study/workloads.hpp>
#include <serve/testing/conformance.hpp>
#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

namespace user {

struct ShortFirst {
  using Events = serve::Listen<serve::Arrived, serve::Finished>;

  int seats = 8;
  std::int64_t arrived = 0;
  std::int64_t completed = 0;

  void declare(serve::Parameters& p) { p.add("seats", seats, "residents at once").at_least(1); }
  void measure(serve::Measurements& m) const {
    m.counter("arrived", arrived);
    m.series("completed", completed);
  }
  void on(const serve::Arrived& /*event*/) { ++arrived; }
  void on(const serve::Finished& event) { completed += event.ending == serve::Ending::length ? 1 : 0; }

  void schedule(serve::Step& step) const {
    step.continue_residents();
    for (const serve::Request& request : step.waiting_by(&serve::Request::prompt_length)) {
      if (step.has_preempted() || step.resident_count() >= seats || !step.run(request)) break;
    }
  }
};

struct Oldest {
  const serve::Request& choose(serve::Step& step) const { return step.resident().front(); }
};
struct FromBlocks : serve::Sarathi::WithVictim<Oldest> {};
struct ByDeadline : serve::Ranked<serve::order::Deadline, serve::admission::FirstChunk,
                                  serve::chunking::ToBudget<serve::First::decodes>> {};

struct FewHits : serve::ByKey<&serve::Prefix::hits> {};

struct AtHalf {
  void place(serve::Placement& placement) const { placement.save_at(placement.request().prompt_length / 2); }
};

inline serve::Scores key_lengths(const serve::Head& head) {
  const serve::FloatMatrix keys = head.keys();
  serve::Scores scores(head.size());
  for (int token = 0; token < head.size(); ++token) {
    scores[token] = token == 0 ? serve::always_kept : serve::row_norm(keys, token);
  }
  return scores;
}
struct LongKeys : serve::ByScore<key_lengths> {};

struct Repeat {
  void draft(serve::Draft& draft) const { draft.add(draft.text().back()); }
};

struct EightBits {
  static constexpr int rows = 1;
  static constexpr int cols = 16;
  struct Block {
    serve::Float16 scale;
    std::int8_t codes[cols];
  };

  SERVE_HOST_DEVICE Block encode(const float* tile) const {
    Block block{.scale = serve::half_scale(serve::extreme(tile, cols) / 127)};
    const float inverse = serve::inverse_or_zero(block.scale.value());
    for (int i = 0; i < cols; ++i) {
      block.codes[i] = static_cast<std::int8_t>(serve::nearest_code(tile[i] * inverse, -127, 127));
    }
    return block;
  }
  SERVE_HOST_DEVICE void decode(const Block& block, float* tile) const {
    for (int i = 0; i < cols; ++i) {
      tile[i] = block.scale.value() * static_cast<float>(block.codes[i]);
    }
  }
};

struct EightBitKv {
  serve::KvScope scope;
  void declare(serve::Parameters& p) { scope.declare(p); }
  void choose(auto& table) const { scope.choose(table, EightBits{}); }
};

struct Smoothed {
  serve::CalibrationText text;
  void declare(serve::Parameters& p) { text.declare(p); }
  void choose(auto& table) const {
    table.set_weights(EightBits{});
    table.add_quantizer(serve::make_quantizer(*this));
  }
  void quantize(serve::Projections& group) const {
    std::vector<float> factors = group.pooled(group.magnitudes());
    for (float& factor : factors) {
      factor = std::sqrt(factor + 0.01F);
    }
    group.rescale(factors);
  }
};

void check(bool holds, std::source_location place = std::source_location::current()) {
  if (!holds) throw std::logic_error("the check on line " + std::to_string(place.line()) + " failed");
}

/// With one seat and a second for each step, the short request runs in steps 0 and 1, and the long one in 2 to 4.
void a_schedule_on_paper() {
  serve::Engine<ShortFirst, serve::None, serve::Bf16> engine{
      serve::open_model("qwen3.5-4b"), {.backend = "sim", .device = "unit", .settings = {{"short-first.seats", "1"}}}};
  serve::Workload workload;
  workload.add({.prompt = serve::Prompt::made_up(1, 100), .max_tokens = 3, .ignore_eos = true});
  workload.add({.prompt = serve::Prompt::made_up(2, 10), .max_tokens = 2, .ignore_eos = true});
  std::int64_t steps = 0;
  const serve::Result result = engine.run(workload, [&](const serve::StepReport& step) { steps += step.ran ? 1 : 0; });
  check(steps == 5 && engine.scheduler().completed == 2 && result.measurements.at(0).key == "short-first.arrived");
  check(serve::seconds(result.requests[1].first_token) == 1 && serve::seconds(result.requests[0].end) == 5);

  const serve::Metrics metrics = serve::measure(result, workload, {.goodput = {.ttft = serve::Duration{2}}});
  check(metrics.completed == 2 && metrics.good == 1 && metrics.ttft.mean() == 2 && metrics.output_throughput() == 1);
  check(serve::results_table(result, metrics).find("short-first") != std::string::npos);
}

/// Policies that are named as types and by their names make the same run.
void a_synthetic_load() {
  const serve::Model model = serve::open_model("qwen3.5-4b");
  const serve::EngineOptions options{.backend = "sim", .device = "h100", .max_num_seqs = 16};
  const serve::Workload workload =
      serve::make_workload({.num_prompts = 20, .request_rate = 4, .input_len = 64, .output_len = 8, .prefix_len = 512});
  serve::Engine<FromBlocks, serve::Cache<FewHits, AtHalf>, serve::Quant<serve::Int4, serve::KvFp8>> typed{model,
                                                                                                          options};
  const serve::Result result = typed.run(workload);
  check(serve::measure(result, workload).prefix_hit_tokens > 0 && typed.pool().held() == 0);

  const auto named = serve::shipped_policies().maker({"sarathi", "lru", "int4"})(model, options);
  serve::Engine<serve::Sarathi, serve::Lru, serve::Int4> twin{model, options};
  check(named->run(workload, {}).requests.back().end == twin.run(workload).requests.back().end);

  std::string words[] = {"servelab", "--version"};
  char* arguments[] = {words[0].data(), words[1].data()};
  check(serve::servelab_main(serve::shipped_policies(), 2, arguments) == 0);
}

template <class Engine>
std::string continuation(Engine& engine, const serve::Tokenizer& tokenizer) {
  const serve::RequestId dropped = engine.submit({.prompt = {1, 2, 3}});
  check(engine.cancel(dropped));
  engine.submit({.prompt = tokenizer.encode("Once upon a time,"), .max_tokens = 5, .sampling = {.logprobs = 1}});
  serve::TextStream stream(tokenizer);
  std::string text;
  while (engine.busy()) {
    const serve::StepReport& report = engine.step();
    for (const serve::Generated& token : report.tokens) {
      check(token.sample.top.at(0).token == token.sample.token);
      text += stream.push(token.sample.token);
    }
    for (const serve::Outcome& outcome : report.ended) {
      check(outcome.completed() == (outcome.id != dropped));
    }
  }
  return text + stream.finish();
}

/// Neither a scheduler nor a drafter changes the text.
void real_kernels(const std::string& folder) {
  const serve::Model model = serve::open_model(folder);
  const serve::Tokenizer tokenizer = serve::Tokenizer::load(model.folder);
  serve::Engine<serve::VllmV1, serve::Lru, EightBitKv> plain{model, {.threads = 1}};
  serve::Engine<ByDeadline, serve::None, EightBitKv> drafting{
      model, {.max_num_batched_tokens = 3, .drafter = serve::AnyDrafter(Repeat{})}};
  const std::string text = continuation(plain, tokenizer);
  check(tokenizer.encode(text).size() == 5 && continuation(drafting, tokenizer) == text);

  const serve::ChatMessage chat[] = {{.role = "user", .content = "Hi"}};
  check(serve::ChatFormat::load(folder).render(chat).starts_with("<|im_start|>user\nHi<|im_end|>\n"));
}

void mistakes_and_conformance() {
  bool refused = false;
  try {
    serve::open_model("no-such-model");
  } catch (const serve::InputError&) {
    refused = true;
  }
  check(refused);
  check(serve::testing::conformance_main<ShortFirst, FewHits, AtHalf, LongKeys, Repeat, EightBitKv, Smoothed>(
            {.simulated_trials = 10, .real_trials = 1}) == 0);
}

}  // namespace user

int main(int argc, char** argv) {
  try {
    user::check(argc == 2);
    user::a_schedule_on_paper();
    user::a_synthetic_load();
    user::real_kernels(argv[1]);
    user::mistakes_and_conformance();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
