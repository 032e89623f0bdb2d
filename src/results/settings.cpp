#include "src/results/settings.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/backend/backends.hpp>

#include "src/support/words.hpp"
#include "src/workload/flags.hpp"

namespace serve::detail {
namespace {

using Texts = std::vector<std::string>;

void add_parameters(Flags& flags, std::map<std::string, std::string>& settings) {
  const auto set = [&settings](const std::string& text) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) throw InputError(fmt::format("'{}' is not of the form KEY=VALUE", text));
    settings[std::string(trim(text.substr(0, equals)))] = text.substr(equals + 1);
  };
  const auto get = [&settings] {
    Texts texts;
    for (const auto& [key, value] : settings) {
      texts.push_back(fmt::format("{}={}", key, value));
    }
    return texts;
  };
  flags.add({"set", "KEY=VALUE", "a policy's parameter; `list` shows them", Flag::Kind::list, set, get});
}

void allow_suffix(Flag& flag) {
  flag.set = [set = std::move(flag.set)](const std::string& text) {
    if (text == "auto") throw InputError("'auto' is not supported; leave the flag out for its default");
    set(multiplied_out(text));
  };
}

void add_layout(Flags& flags, std::optional<PoolLayout>& layout) {
  static const Texts& names = pool_layout_names();
  const auto set = [&layout](const std::string& text) {
    const auto name = std::ranges::find(names, canonical_name(text));
    if (name == names.end()) throw InputError(unknown_name("layout", text, names));
    layout = static_cast<PoolLayout>(name - names.begin());
  };
  const auto get = [&layout] { return layout ? Texts{names[number(*layout)]} : Texts{}; };
  flags.add({"pool-layout", "NAME", "native, or on sim vllm or vllm-0.36", Flag::Kind::value, set, get});
}

void add_goodput(Flags& flags, BenchSettings& settings) {
  static const Texts names{"ttft", "tpot", "e2el", "itl", "jct"};
  Slo& slo = settings.goodput;
  const std::array targets{&slo.ttft, &slo.tpot, &slo.e2el, &settings.goodput_itl, &settings.goodput_jct};
  const auto set = [targets](const std::string& text) {
    std::string words = text;
    std::ranges::replace(words, ' ', ',');
    for (const std::string& word : split(words, ',')) {
      if (word.empty()) continue;
      const Texts halves = split(word, ':');
      if (halves.size() != 2) throw InputError(fmt::format("'{}' is not of the form ttft:500", word));
      const auto name = std::ranges::find(names, lower_case(halves[0]));
      if (name == names.end()) throw InputError(unknown_name("metric", halves[0], names));
      *targets.at(name - names.begin()) = Duration(to_real(halves[1], {}) / 1e3);
    }
  };
  const auto get = [targets] {
    Texts texts;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const Duration target = *targets.at(i);
      if (target < forever) texts.push_back(fmt::format("{}:{:.12g}", names[i], 1e3 * seconds(target)));
    }
    return texts;
  };
  flags.add({"goodput", "METRIC:MS", "targets for ttft, tpot, e2el, itl (the longest gap) and jct (the whole job)",
             Flag::Kind::list, set, get});
}

Condition on_backend(const EngineOptions& options, bool BackendTraits::* trait) {
  std::vector<std::string> names = backend_names();
  std::erase_if(names, [&](const std::string& name) { return !(backend_traits(name).*trait); });
  return {[&options, trait] { return backend_traits(options.backend).*trait; },
          fmt::format("works only on the {} back end", fmt::join(names, " or "))};
}

/// A replay is given the flags of the run that it replays.
Condition or_in_a_replay(const EngineOptions& options, Condition condition) {
  condition.holds = [&options, holds = condition.holds] { return holds() || !options.replay_steps.empty(); };
  return condition;
}

Flag& add_numbers(Flags& flags, std::string name, std::vector<double>& numbers, Bounds bounds, std::string placeholder,
                  std::string help) {
  const auto set = [&numbers, bounds](const std::string& text) {
    numbers.clear();
    for (const std::string& word : split(text, ',')) {
      numbers.push_back(to_real(word, bounds));
    }
  };
  const auto get = [&numbers] { return numbers.empty() ? Texts{} : Texts{fmt::format("{}", fmt::join(numbers, ","))}; };
  return flags.add({std::move(name), std::move(placeholder), std::move(help), Flag::Kind::value, set, get});
}

void add_simulated_engine(Flags& flags, EngineOptions& options) {
  flags.begin_group("On sim", {on_backend(options, &BackendTraits::simulated)});
  flags.add("runtime", options.runtime, "NAME|FILE", "the engine on --device: vllm, sglang, trtllm, or a profile's");
  flags.add("tensor-parallel-size", options.tensor_parallel_size, {1, 1024}, "GPUs of one node that share each matrix");
  flags.toggle("enable-expert-parallel", options.enable_expert_parallel, "deal whole experts out to those GPUs");
  flags.add("quantization", options.quantization, "NAME",
            fmt::format("the model's published checkpoint in {}", fmt::join(published_formats(), ", ")));
  flags.add("max-cudagraph-capture-size", options.max_cudagraph_capture_size, {0, 1e9},
            "the most tokens of a step with prefill that runs as CUDA graphs");
  add_size(flags, "weight-memory", options.weight_memory, "the loaded size of a published checkpoint");
  std::optional<bool>& async = options.async_scheduling;
  const auto set = [&async](const std::string& text) {
    async = parse_truth(text);
    if (!async) throw InputError(fmt::format("'{}' is neither true nor false", text));
  };
  const auto get = [&async] { return async ? Texts{*async ? "true" : "false"} : Texts{}; };
  flags.begin_group("Batch and pool");  // The engine refuses it elsewhere, and its opposite is so on every back end.
  flags.add({"async-scheduling", "",
             "on sim and cuda, plan a step while the last one runs; by default as the runtime does", Flag::Kind::toggle,
             set, get});
}

void add_tiers(Flags& flags, EngineOptions& options) {
  static const Texts modes{"recompute", "swap"};
  flags.begin_group("Memory tiers");
  add_size(flags, "host-memory", options.host_memory, "for cached prefixes and swapped requests, on the host");
  add_size(flags, "disk-memory", options.disk_memory, "for cached prefixes, on the disk");
  flags.add("disk-folder", options.disk_folder, "DIR", "where that tier's file is made; by default $TMPDIR")
      .only_if(or_in_a_replay(
          options, {[&] { return !backend_traits(options.backend).simulated; }, "does nothing on the sim back end"}));
  const auto set = [&options](const std::string& text) {
    const auto mode = std::ranges::find(modes, canonical_name(text));
    if (mode == modes.end()) throw InputError(unknown_name("mode", text, modes));
    options.preemption_mode = static_cast<PreemptionMode>(mode - modes.begin());
  };
  const auto get = [&options] { return Texts{modes[number(options.preemption_mode)]}; };
  flags.add({"preemption-mode", "NAME", "recompute, or swap to the host", Flag::Kind::value, set, get});
}

void add_speculation(Flags& flags, EngineSettings& settings) {
  EngineOptions& options = settings.options;
  flags.begin_group("Speculation");
  flags.add("drafter", settings.policies.drafter, "NAME", "see `list`");
  flags.begin_group("Speculation",
                    {{[&] { return canonical_name(settings.policies.drafter) != "none"; }, "needs a --drafter"}});
  flags.add("draft-tokens", options.draft_tokens, {1, most_draft_tokens},
            "the most draft tokens of a request in a step");
  add_numbers(flags, "acceptance", options.acceptance, {0, 1}, "X,..",
              "on sim, the share of drafts that are right up to each position")
      .only_if(on_backend(options, &BackendTraits::simulated));
  flags
      .add("draft-rate", options.draft_rate, {0, 1},
           "on sim, the share of decoding steps that have a draft; by default all")
      .only_if(on_backend(options, &BackendTraits::simulated));
  flags.add("acceptance-from", options.acceptance_from, "FILE", "on sim, take both from the result of a real run")
      .only_if(on_backend(options, &BackendTraits::simulated));
}

}  // namespace

Flag& add_size(Flags& flags, std::string name, std::optional<Bytes>& size, std::string help) {
  const auto set = [&size](const std::string& text) {
    size = parse_size(text);
    if (!size) throw InputError(fmt::format("'{}' is not a size such as 12MiB or 1.5GB", text));
  };
  const auto get = [&size] { return size ? Texts{std::to_string(*size)} : Texts{}; };
  return flags.add({.name = std::move(name), .placeholder = "SIZE", .help = std::move(help), .set = set, .get = get});
}

Flag& add_seconds(Flags& flags, std::string name, Duration& time, Bounds bounds, std::string help) {
  return flags.add({.name = std::move(name),
                    .placeholder = "S",
                    .help = std::move(help),
                    .set = [&time, bounds](const std::string& text) { time = Duration(to_real(text, bounds)); },
                    .get = [&time] { return std::vector{to_text(seconds(time))}; }});
}

void add_engine_flags(Flags& flags, EngineSettings& settings) {
  constexpr double most_threads = 4096;
  constexpr double most_tokens = 1e12;
  EngineOptions& options = settings.options;
  flags.begin_group("Engine");
  flags.add("model", settings.model, "NAME", "a folder, a hub id or a built-in shape");
  flags.add("scheduler", settings.policies.scheduler, "NAME",
            "see `list`. By default vllm-v1, or the simulated runtime's");
  flags.add("cache", settings.policies.cache, "NAME",
            "see `list`; join parts with +. By default lru, if the device's engine has it");
  flags.add("quant", settings.policies.quant, "NAME", "see `list`; join parts with +");
  add_parameters(flags, options.settings);
  flags.add("backend", options.backend, "NAME", "cpu, cuda, reference or sim");
  flags.add("threads", options.threads, {0, most_threads}, "0 is the physical cores that may be used")
      .only_if(or_in_a_replay(
          options, {[&] { return !backend_traits(options.backend).simulated; }, "does nothing on the sim back end"}));
  flags
      .add("instruction-set", options.instruction_set, "NAME",
           "avx512, avx512-vnni, avx-vnni, avx2 or portable; by default the best here")
      .only_if(or_in_a_replay(options, on_backend(options, &BackendTraits::has_instruction_sets)));
  flags.toggle("enforce-eager", options.enforce_eager, "on cuda, use no graphs")
      .only_if(or_in_a_replay(options, on_backend(options, &BackendTraits::has_graphs)));
  flags.toggle("batch-invariant", options.batch_invariant, "on cuda, make the text independent of the batch; slower")
      .only_if(or_in_a_replay(options, on_backend(options, &BackendTraits::has_graphs)));
  flags.add("device", options.device, "NAME|FILE", "GPU, GPU-RUNTIME or a profile; a10g-vllm on sim");
  flags.add("seed", options.seed, {}, "of the workload, synthetic weights and sampling");

  flags.begin_group("Batch and pool");
  flags.add("max-num-seqs", options.max_num_seqs, {1, most_tokens}, "the most running requests; 256, or the runtime's");
  allow_suffix(flags.add("max-num-batched-tokens", options.max_num_batched_tokens, {1, most_tokens},
                         "the token budget of a step; 2048, or the runtime's"));
  allow_suffix(flags.add("max-model-len", options.max_model_len, {2}, "the most tokens of a prompt and its output"));
  flags.toggle("enable-chunked-prefill", options.enable_chunked_prefill, "cut a prompt to the token budget");
  add_size(flags, "cache-memory", options.cache_memory, "the pool's size; by default what there is room for");
  flags.add("gpu-memory-utilization", options.gpu_memory_utilization, {0.01, 1},
            "the share of memory for weights and pool");
  flags.add("num-blocks", options.num_blocks, {1}, "the pool's size in pages").aliases = {"num-gpu-blocks-override"};
  flags.add("block-size", options.block_size, {1}, "tokens in a page; 16 unless the vllm layout needs more");
  add_layout(flags, options.pool_layout);
  add_tiers(flags, options);
  add_simulated_engine(flags, options);
  add_speculation(flags, settings);
}

void fill_in_defaults(EngineSettings& settings, const EngineInfo& engine) {
  if (settings.policies.scheduler.empty()) settings.policies.scheduler = engine.scheduler;
  if (settings.policies.cache.empty()) settings.policies.cache = engine.cache;
  EngineOptions& options = settings.options;
  options.max_num_seqs = options.max_num_seqs.value_or(engine.runtime.max_num_seqs);
  options.max_num_batched_tokens = options.max_num_batched_tokens.value_or(engine.runtime.max_num_batched_tokens);
}

void add_bench_flags(Flags& flags, BenchSettings& settings) {
  add_engine_flags(flags, settings.engine);
  add_fleet_flags(flags, settings.fleet);
  add_workload_flags(flags, settings.workload);
  flags.add("replay-steps", settings.engine.options.replay_steps, "FILE", "on sim, take the times of a step log")
      .only_if(on_backend(settings.engine.options, &BackendTraits::simulated));
  flags.begin_group("Results");
  add_goodput(flags, settings);
  flags.add("warm-up", settings.warm_up, {0, 1}, "the share of the requests, the first sent, that metrics leave out");
  flags.add("drain", settings.drain, {0, 1}, "the same for the last sent");
  add_numbers(flags, "metric-percentiles", settings.percentiles, {0, 100}, "P,..", "percentiles for the result file");
  flags.toggle("save-detailed", settings.save_detailed, "add every request's times to the result file");
}

}  // namespace serve::detail
