#include "tools/cli/vllm_flags.hpp"

#include <ctime>
#include <filesystem>
#include <map>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <serve/core/error.hpp>

#include "src/loader/hub/hub.hpp"
#include "src/support/words.hpp"
#include "tools/cli/vllm_flag_names.hpp"

namespace serve::detail {
namespace {

using Words = std::vector<std::string>;
constexpr const char* vllm_heading = "As in vLLM";

Flag& add_write_only(Flags& flags, Flag flag, std::function<void(const std::string&)> set) {
  flag.set = std::move(set);
  flag.get = [] { return Words{}; };
  return flags.add(std::move(flag));
}

/// Each of vLLM's words stands for one of ours, or for nothing.
void add_choice(Flags& flags, const std::string& name, const std::map<std::string, std::string>& words,
                std::string& ours, const std::string& otherwise) {
  Words known;
  for (const auto& word : words) {
    known.push_back(word.first);
  }
  const std::string choices = fmt::format("{}", fmt::join(known, ", "));
  add_write_only(flags, {name, "NAME", choices}, [=, &ours](const std::string& text) {
    const auto word = words.find(lower_case(text));
    if (word == words.end()) throw InputError(fmt::format("'{}' is none of {}; {}", text, choices, otherwise));
    if (!word->second.empty()) ours = word->second;
  });
}

/// It asks for what is done here in any case.
void add_matter_of_course(Flags& flags, const std::string& name) {
  add_write_only(flags, {name, "", "always so", Flag::Kind::toggle}, [](const std::string& text) {
    if (text != "true") throw InputError("it cannot be turned off here");
  });
}

void add_part(std::string& names, const std::string& usual, const std::string& part) {
  if (!part.empty() && std::ranges::count(split(canonical_name(names), '+'), part) == 0) {
    names = names == usual ? part : names + "+" + part;
  }
}

}  // namespace

void VllmFlags::declare_engine(Flags& flags) {
  flags.begin_group(vllm_heading);
  add_write_only(flags, {"enable-prefix-caching", "", "--cache lru, or none", Flag::Kind::toggle},
                 [this](const std::string& text) { prefix_caching_ = text == "true"; });
  add_choice(
      flags, "dtype",
      {{"auto", ""}, {"bfloat16", ""}, {"float16", "fp16"}, {"half", "fp16"}, {"float32", "fp32"}, {"float", "fp32"}},
      weights_, "see --quant");
  add_choice(flags, "kv-cache-dtype", {{"auto", ""}, {"bfloat16", ""}, {"fp8", "kv-fp8"}, {"fp8_e4m3", "kv-fp8"}}, kv_,
             "see --quant");
  add_choice(flags, "mamba-ssm-cache-dtype", {{"auto", ""}, {"float32", ""}, {"bfloat16", "state-bf16"}}, state_,
             "see --quant");
  add_choice(flags, "scheduling-policy", {{"fcfs", "vllm-v1"}, {"priority", "vllm-v1-priority"}}, scheduler_,
             "see --scheduler");
  add_write_only(flags, {"kv-cache-memory-bytes", "N", "--cache-memory, where 1g is 10^9 and 1G is 2^30"},
                 [&flags](const std::string& text) { flags.set("cache-memory", multiplied_out(text)); });
  flags.add("revision", revision_, "NAME", "of a model on the hub");
  for (const char* name : {"tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size"}) {
    add_write_only(flags, {name, "1", "an engine has one device"}, [](const std::string& text) {
      if (to_whole(text, {1}) > 1)
        throw InputError("vLLM's parallelism is not supported; an engine here has one device");
    });
  }
  add_write_only(flags, {"trust-remote-code", "", "either way, no code of a model's is run", Flag::Kind::toggle},
                 [](const std::string&) {});
}

void VllmFlags::declare_server(Flags& flags) {
  for (const char* name : {"language-model-only", "enable-prompt-tokens-details", "disable-log-stats",
                           "disable-log-requests", "disable-uvicorn-access-log"}) {
    add_matter_of_course(flags, name);
  }
  add_write_only(flags, {"reasoning-parser", "qwen3", "always so"}, [](const std::string& text) {
    if (text != "qwen3" && text != "deepseek_r1")
      throw InputError("only reasoning between <think> and </think> is kept apart");
  });
}

void VllmFlags::declare_client(Flags& flags) {
  add_choice(flags, "dataset-name", {{"random", "random"}, {"sharegpt", "sharegpt"}}, dataset_, "see --trace");
  add_matter_of_course(flags, "ignore-eos");
  add_write_only(flags, {"percentile-metrics", "NAME,..", "all of ttft, tpot, itl and e2el are always given"},
                 [](const std::string& text) {
                   const Words known{"ttft", "tpot", "itl", "e2el"};
                   for (const std::string& name : split(text, ',')) {
                     if (std::ranges::count(known, name) == 0) throw InputError(unknown_name("metric", name, known));
                   }
                 });
  flags.toggle("save-result", saves_result_, "without --result-filename, under the name that vLLM would give it");
  flags.add("result-dir", result_folder_, "DIR", "the folder of the result file");
  flags.add("label", label_, "TEXT", "the result's key `label`, and the start of that name");
}

void VllmFlags::apply(EngineSettings& settings) const {
  PolicyNames& names = settings.policies;
  const PolicyNames usual;
  if (const std::string& backend = settings.options.backend; backend == "vllm" || backend.starts_with("openai")) {
    throw InputError(fmt::format(
        "--backend {} is a protocol of vLLM's client; here it names what computes: cpu, cuda, reference or sim",
        backend));
  }
  if (prefix_caching_) {
    const std::string cache = *prefix_caching_ ? "lru" : "none";
    if (!names.cache.empty() && canonical_name(names.cache) != cache)
      throw InputError("give --cache or --enable-prefix-caching, not both");
    names.cache = cache;
  }
  if (!scheduler_.empty()) {
    if (names.scheduler != usual.scheduler && canonical_name(names.scheduler) != scheduler_)
      throw InputError("give --scheduler or --scheduling-policy, not both");
    names.scheduler = scheduler_;
  }
  if (!weights_.empty() && names.quant != usual.quant) throw InputError("give --quant or --dtype, not both");
  for (const std::string& part : {weights_, kv_, state_}) {
    add_part(names.quant, usual.quant, part);
  }
  if (revision_.empty()) return;
  if (std::filesystem::exists(settings.model) || !is_hub_id(settings.model + "@" + revision_)) {
    throw InputError("--revision needs a model on the hub that names none itself");
  }
  settings.model += "@" + revision_;
}

void VllmFlags::check_dataset(const WorkloadOptions& workload) const {
  if (dataset_ == "sharegpt" && workload.trace.source.empty())
    throw InputError("--dataset-name sharegpt needs --dataset-path");
  if (dataset_ == "random" && !workload.trace.source.empty())
    throw InputError("--dataset-name random cannot go with a trace");
}

std::string VllmFlags::result_path(std::string name, const BenchSettings& settings) const {
  if (name.empty() && saves_result_) {
    const WorkloadOptions& load = settings.workload;
    const std::string& model = settings.engine.model;
    // Simulated runs are so short that several end within a second, which the process's id tells apart.
    name = fmt::format("{}-{:#}qps{}-{}-{:%Y%m%d-%H%M%S}-{}.json",
                       label_.empty() ? settings.engine.options.backend : label_, load.request_rate.value_or(HUGE_VAL),
                       load.max_concurrency > 0 ? fmt::format("-concurrency{}", load.max_concurrency) : "",
                       model.substr(model.rfind('/') + 1), fmt::gmtime(std::time(nullptr)), getpid());
  }
  if (name.empty() && (!result_folder_.empty() || !label_.empty()))
    throw InputError("--result-dir and --label need --save-result");
  if (result_folder_.empty()) return name;
  if (name == "-") throw InputError("--result-dir cannot go with standard output");
  std::filesystem::create_directories(result_folder_);
  return std::filesystem::path(result_folder_) / name;
}

std::string with_long_name(const std::string& argument) {
  static const std::map<std::string, std::string> names{{"-tp", "tensor-parallel-size"},
                                                        {"-pp", "pipeline-parallel-size"},
                                                        {"-dp", "data-parallel-size"},
                                                        {"-ep", "enable-expert-parallel"},
                                                        {"-dcp", "decode-context-parallel-size"},
                                                        {"-q", "quantization"},
                                                        {"-cc", "compilation-config"},
                                                        {"-sc", "speculative-config"},
                                                        {"-O0", "optimization-level"},
                                                        {"-O1", "optimization-level"},
                                                        {"-O2", "optimization-level"},
                                                        {"-O3", "optimization-level"}};
  const std::string flag = argument.substr(0, argument.find_first_of("=."));
  return names.contains(flag) ? "--" + names.at(flag) + argument.substr(flag.size()) : argument;
}

std::optional<std::string> refusal_of_vllm_flag(const std::string& flag) {
  static const std::map<std::string, std::string> ours{
      {"quantization", "a checkpoint's own is read from it, and --quant makes any other"},
      {"speculative-config", "see --drafter and --draft-tokens"},
      {"chat-template", "see --chat-format"},
      {"download-dir", "set HF_HUB_CACHE"},
      {"hf-token", "set HF_TOKEN"},
      {"num-warmups", "see --warm-up"},
      {"base-url", "`bench` runs its own engine; vLLM's client measures `servelab serve`"},
      {"host", "`bench` runs its own engine; vLLM's client measures `servelab serve`"},
      {"port", "`bench` runs its own engine; vLLM's client measures `servelab serve`"},
      {"endpoint", "`bench` runs its own engine; vLLM's client measures `servelab serve`"},
      {"tokenizer", "made-up prompts need none; see --trace-tokenizer"}};
  const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  const std::string stem = name.substr(0, name.find('.'));
  const auto lists = [&](std::string_view names) {
    const std::string spaced = replace_all(names, "\n", " ");
    const auto has = [&](const std::string& one) { return spaced.find(" " + one + " ") != std::string::npos; };
    return has(stem) || (stem.starts_with("no-") && has(stem.substr(3)));
  };
  if (stem.empty() || (!lists(vllm_serve_flags) && !lists(vllm_bench_flags))) return std::nullopt;
  return fmt::format("{} is a flag of `vllm {}` that this command does not support{}", flag,
                     lists(vllm_serve_flags) ? "serve" : "bench serve",
                     ours.contains(stem) ? "; " + ours.at(stem) : "");
}

}  // namespace serve::detail
