// Times one request with and without a drafter, by turns, on a text that repeats its prompt and on one that does not.

#include <algorithm>
#include <cstdio>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <serve/study/catalogue.hpp>
#include <serve/text/chat.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/results/tables.hpp"

namespace serve::bench {
namespace {

constexpr const char* passage =
    "The ferry left the northern pier at six, carrying mail, two goats and a piano. Halfway across the sound the fog "
    "came down, and the captain slowed the engine to listen for the bell on the reef. A schoolteacher played scales to "
    "calm the animals, while the cook handed round bread and smoked herring. When the island finally appeared, the "
    "whole village was waiting on the quay with lanterns, because nobody there had ever seen a piano before.";

struct SpeculationSettings {
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  PolicyNames policies{.drafter = "ngram"};
  EngineOptions options{.cache_memory = Bytes{512} << 20};
  Tokens max_tokens = 200;
  int rounds = 9;
};

double decoding_seconds(const Result& result) {
  return seconds(result.requests[0].end - result.requests[0].first_token);
}

void compare(const char* name, const Workload& workload, AnyEngine& plain, AnyEngine& drafting, int rounds) {
  std::vector<double> ratios;
  Result without;
  Result with;
  for (int round = 0; round < rounds; ++round) {
    without = plain.run(workload, {});
    with = drafting.run(workload, {});
    ratios.push_back(decoding_seconds(without) / decoding_seconds(with));
  }
  std::ranges::sort(ratios);
  fmt::print("{}: {} tokens, {}; {:.2f} times as fast ({:.2f} to {:.2f})\n  {}\n", name, with.requests[0].generated,
             with.requests[0].digest == without.requests[0].digest ? "the same text" : "ANOTHER TEXT",
             ratios[ratios.size() / 2], ratios.front(), ratios.back(),
             detail::describe_drafts(with.totals.drafts, with.engine.draft_tokens));
}

void run_benchmark(const SpeculationSettings& settings) {
  const Catalogue policies = shipped_policies();
  const EngineMaker make_drafting = policies.maker(settings.policies);
  const Model model = open_model(settings.model);
  if (model.synthetic())
    throw InputError("draft tokens are right only on published weights; give a folder or a hub id");
  const Tokenizer tokenizer = Tokenizer::load(model.folder);
  const ChatFormat chat = ChatFormat::load(model.folder);
  const auto plain = policies.maker({.quant = settings.policies.quant})(model, settings.options);
  const auto drafting = make_drafting(model, settings.options);
  fmt::print("{} in {} on {}; {} with up to {} draft tokens; decoding only, medians of {}\n", model.name,
             settings.policies.quant, plain->info().backend.device, settings.policies.drafter,
             settings.options.draft_tokens, settings.rounds);
  const std::pair<const char*, std::string> prompts[] = {
      {"Repeating", fmt::format("Repeat this passage word for word:\n\n{}", passage)},
      {"Open-ended", "Write a short story about a lighthouse keeper who finds a message in a bottle."}};
  for (const auto& [name, text] : prompts) {
    Workload workload;
    const std::vector<ChatMessage> messages{{"user", text}};
    workload.add(
        {.prompt = tokenizer.encode(chat.render(messages, {.thinking = false})), .max_tokens = settings.max_tokens});
    compare(name, workload, *plain, *drafting, settings.rounds);
  }
}

}  // namespace
}  // namespace serve::bench

int main(int argc, char** argv) try {
  serve::bench::SpeculationSettings settings;
  CLI::App app("Times a drafter against plain decoding");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.model, "A folder or a hub id");
  app.add_option("--quant", settings.policies.quant);
  app.add_option("--backend", settings.options.backend)->check(CLI::IsMember({"cpu", "cuda", "reference"}));
  app.add_option("--drafter", settings.policies.drafter);
  app.add_option("--draft-tokens", settings.options.draft_tokens);
  app.add_option("--max-tokens", settings.max_tokens)->check(CLI::Range(2, 4096));
  app.add_option("--rounds", settings.rounds)->check(CLI::Range(1, 1000));
  CLI11_PARSE(app, argc, argv);
  serve::bench::run_benchmark(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_speculation: %s\n", error.what());
  return 1;
}
