#include "tests/engine/rig.hpp"

#include <algorithm>
#include <random>

#include <serve/study/catalogue.hpp>

#include "tests/support/seeded_checkpoint.hpp"

namespace serve::test {
namespace {

struct Scripted {
  Script script;

  void schedule(Step& step) const { script(step); }
};

struct Tabled {
  CodecTable table;

  void choose(CodecTable& chosen) const { chosen = table; }
};

const Catalogue& catalogue() {
  static const Catalogue shipped = shipped_policies();
  return shipped;
}

Rig on_paper(const std::string& model) {
  return {.model = open_model(model), .options = {.backend = "sim", .device = "unit"}};
}

}  // namespace

std::string Run::schedule() const {
  std::string text;
  for (const StepReport& step : steps) {
    text += " |";
    for (const Work& work : step.batch) {
      text += " " + std::to_string(number(work.request)) + ":" + std::to_string(work.count);
    }
    for (const RequestId victim : step.preempted) {
      text += " !" + std::to_string(number(victim));
    }
  }
  return text.erase(0, 3);
}

std::vector<Tokens> Run::grants(std::int64_t request) const {
  std::vector<Tokens> counts;
  for (const StepReport& step : steps) {
    const auto work = std::ranges::find(step.batch, RequestId{request}, &Work::request);
    if (work != step.batch.end()) counts.push_back(work->count);
  }
  return counts;
}

std::int64_t Run::completed() const { return std::ranges::count_if(result.requests, &Outcome::completed); }

std::unique_ptr<AnyEngine> Rig::make() const {
  AnyScheduler scheduler =
      script ? AnyScheduler(Scripted{script}) : catalogue().scheduler(detail::scheduler_name(policies, options));
  AnyQuant quant = catalogue().quant(policies.quant);
  if (table) quant.add(Tabled{*table});
  AnyCache cache = catalogue().cache(policies.cache.empty() ? "none" : policies.cache);
  if (add_to_cache) add_to_cache(cache);
  EngineOptions with_drafter = options;
  if (policies.drafter != "none") with_drafter.drafter = catalogue().drafter(policies.drafter);
  return make_any_engine<Engine<AnyScheduler, AnyCache, AnyQuant>>(model, with_drafter, std::move(scheduler),
                                                                   std::move(cache), std::move(quant));
}

Run Rig::run(const Workload& workload) const { return run_on(*make(), workload); }

CodecTable Rig::codecs() const {
  CodecTable named;
  catalogue().quant(policies.quant).choose(named);
  return table.value_or(named);
}

void Rig::size_pool(std::int64_t pages, std::int64_t states) {
  const Footprint sizes = footprint(model.shape, codecs(), options.block_size.value_or(16));
  options.cache_memory = pages * sizes.page + states * sizes.slot;
}

Rig plain_on_paper() { return on_paper("qwen2.5-7b"); }
Rig hybrid_on_paper() { return on_paper("qwen3.5-4b"); }

Rig real(const std::string& model, const std::string& backend) {
  Rig rig{.model = seeded_model(model), .options = {.backend = backend, .threads = 1}};
  rig.size_pool(256, 16);
  return rig;
}

Run run_on(AnyEngine& engine, const Workload& workload) {
  Run run;
  run.result = engine.run(workload, [&](const StepReport& report) {
    if (report.ran) run.steps.push_back(report);
  });
  run.pool_after = engine.pool();
  return run;
}

std::vector<Outcome> drain(AnyEngine& engine) {
  std::vector<Outcome> endings;
  while (engine.busy()) {
    const StepReport& report = engine.step();
    endings.insert(endings.end(), report.ended.begin(), report.ended.end());
  }
  return endings;
}

Submission request(std::uint64_t seed, Tokens prompt, Tokens output) {
  return {.prompt = Prompt::made_up(seed, prompt), .max_tokens = output, .ignore_eos = true};
}

Workload together(const std::vector<Submission>& requests) {
  Workload workload;
  for (const Submission& one : requests) {
    workload.add(one);
  }
  return workload;
}

Workload in_turn(const std::vector<Submission>& requests) {
  Workload workload = together(requests);
  workload.max_concurrency = 1;
  return workload;
}

void serve_in_order(Step& step) {
  step.continue_residents();
  for (const Request& waiting : step.waiting()) {
    if (step.has_preempted() || !step.run(waiting)) break;
  }
}

Script erratic(std::uint64_t seed, Duration longest_pin) {
  return [draw = std::mt19937_64(seed), longest_pin](Step& step) mutable {
    const auto shuffled = [&](const Request&) { return draw() % 1000; };
    const auto anybody = [&](Step& now) -> const Request& { return now.resident().sorted_by(shuffled).front(); };
    const auto size = [&] {
      const std::uint64_t bits = draw();  // Apart, since two draws in one expression may come in either order.
      return static_cast<Tokens>(1 + bits % (draw() % 2 == 0 ? 4 : 90));
    };
    for (const Request& resident : step.resident().sorted_by(shuffled)) {
      if (draw() % 20 == 0) {
        const Time until = step.now() + longest_pin * (draw() % 30) / 30;
        if (step.reuses_prefixes()) step.pin(resident, until);
      }
      if (draw() % 4 != 0) step.run_or_preempt(resident, size(), anybody);
    }
    const auto disturb = [&] {
      if (step.resident_count() > 0 && draw() % 30 == 0) step.preempt(anybody(step));
    };
    disturb();
    for (const Request& waiting : step.waiting().sorted_by(shuffled)) {
      if (draw() % 8 == 0) step.run(waiting, size());
    }
    disturb();
    if (step.tokens_left() == step.token_budget()) serve_in_order(step);
  };
}

Workload overlapping_prompts(std::uint64_t seed, int count, Tokens longest_prompt, Duration span) {
  std::mt19937_64 draw(seed);
  const Tokens third = longest_prompt / 3;
  Workload workload;
  for (int i = 0; i < count; ++i) {
    Submission one{.max_tokens = static_cast<Tokens>(1 + draw() % 12), .ignore_eos = true};
    for (std::uint64_t part = 0; part <= draw() % 4 && part < 3; ++part) {
      const Tokens length = draw() % 3 == 0 ? static_cast<Tokens>(1 + draw() % third) : third;
      one.prompt.append_made_up(2 * part + (draw() % 3 == 0 ? 1 : 0), length);
    }
    if (draw() % 6 == 0) one.cache_salt = "private";
    workload.add(one, span * i / count);
  }
  return workload;
}

}  // namespace serve::test
