// Times the `cpu` back end's prefill and decode in short bursts, alternated with probes of the machine's limits.
// bench/README.md explains the columns.

#include <algorithm>
#include <chrono>
#include <map>

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/quant/fp32.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/int8.hpp>
#include <serve/policies/quant/kv_int4.hpp>
#include <serve/policies/quant/kv_int8.hpp>

#include "bench/kernels/workload.hpp"
#include "kernels/cpu/limits.hpp"
#include "src/support/machine.hpp"
#include "src/support/thread_pool.hpp"
#include "src/support/words.hpp"

namespace serve::bench {
namespace {

using detail::ArithmeticProbe;
using detail::Prober;

struct Settings {
  std::string model = "qwen3.5-4b";
  std::string quant = "int4";
  std::string kv = "bf16";
  BackendOptions backend;
  int rounds = 5;
  int prefill = 256;
  std::vector<int> decode = {1, 4, 16, 32};
  int context = 4;
  bool json = false;
};

struct Readings {
  std::vector<double> values;

  double median() const {
    std::vector<double> sorted = values;
    std::ranges::sort(sorted);
    return (sorted[sorted.size() / 2] + sorted[(sorted.size() - 1) / 2]) / 2;
  }

  std::string with_range(double unit) const {
    const auto [least, most] = std::ranges::minmax(values);
    return fmt::format("{:>8.1f} {:>18}", median() / unit, fmt::format("{:.1f} to {:.1f}", least / unit, most / unit));
  }

  std::string as_share() const { return fmt::format("{:.0f}%", 100 * median()); }
};

struct Outcome {
  Readings tokens_per_second;
  std::map<std::string_view, Readings> shares;  ///< By the name of the limit.
};

class Session {
 public:
  explicit Session(const BackendInfo& info)
      : activations_(info.activations),
        threads_(info.threads),
        prober_(threads_),
        probes_(detail::arithmetic_probes()),
        rates_(probes_.size()) {}

  /// A burst is compared with the mean of the limits measured just before and just after it.
  void measure(Workload& workload, const Burst& burst) {
    if (bandwidth_.values.empty()) probe();
    const double time = workload.run(burst);
    probe();
    const auto around = [](const Readings& limit) { return (limit.values.end()[-1] + limit.values.end()[-2]) / 2; };
    Outcome& outcome = outcomes_[burst.name];
    outcome.tokens_per_second.values.push_back(burst.sequences * burst.tokens / time);
    outcome.shares["bandwidth"].values.push_back(workload.bytes(burst) / time / around(bandwidth_));
    for (std::size_t i = 0; i < probes_.size(); ++i) {
      if (probes_[i].activations != activations_) continue;
      outcome.shares[probes_[i].name].values.push_back(workload.operations(burst) / time / around(rates_[i]));
    }
  }

  void print(const std::vector<Burst>& bursts) const {
    fmt::print("\n{:<48} {:>8} {:>18}\n", "Limit", "Median", "Range");
    fmt::print("{:<48} {}\n", "read bandwidth, GB/s", bandwidth_.with_range(1e9));
    for (std::size_t i = 0; i < probes_.size(); ++i) {
      const std::string limit = fmt::format("{}: {}, GOP/s", probes_[i].name, probes_[i].instructions);
      fmt::print("{:<48} {}\n", limit, rates_[i].with_range(1e9));
    }
    fmt::print("\n{:<16} {:>8} {:>18}", "Work", "Tokens/s", "Range");
    for (const auto& [limit, share] : outcomes_.begin()->second.shares) {
      fmt::print(" {:>14}", fmt::format("Of {}", limit));
    }
    for (const Burst& burst : bursts) {
      const Outcome& outcome = outcomes_.at(burst.name);
      fmt::print("\n{:<16} {}", burst.name, outcome.tokens_per_second.with_range(1));
      for (const auto& [limit, share] : outcome.shares) {
        fmt::print(" {:>14}", share.as_share());
      }
    }
    fmt::print("\n");
  }

  /// Every reading, and not only the medians.
  nlohmann::ordered_json json(const std::vector<Burst>& bursts) const {
    nlohmann::ordered_json result = {{"limits", {{"bandwidth", bandwidth_.values}}}};
    for (std::size_t i = 0; i < probes_.size(); ++i) {
      result["limits"][std::string(probes_[i].name)] = rates_[i].values;
    }
    for (const Burst& burst : bursts) {
      const Outcome& outcome = outcomes_.at(burst.name);
      result["work"][burst.name]["tokens_per_s"] = outcome.tokens_per_second.values;
      for (const auto& [limit, share] : outcome.shares) {
        result["work"][burst.name][std::string(limit)] = share.values;
      }
    }
    return result;
  }

 private:
  void probe() {
    bandwidth_.values.push_back(prober_.read_bandwidth());
    for (std::size_t i = 0; i < probes_.size(); ++i) {
      rates_[i].values.push_back(prober_.operations_per_second(probes_[i]));
    }
  }

  std::string activations_;
  detail::ThreadPool threads_;
  Prober prober_;
  std::vector<ArithmeticProbe> probes_;
  Readings bandwidth_;
  std::vector<Readings> rates_;
  std::map<std::string, Outcome> outcomes_;
};

CodecTable codecs_of(const std::string& quant, const std::string& kv) {
  CodecTable codecs;
  if (quant == "fp32") Fp32{}.choose(codecs);
  if (quant == "bf16") Bf16{}.choose(codecs);
  if (quant == "int8") Int8{}.choose(codecs);
  if (quant == "int4") Int4{}.choose(codecs);
  if (kv == "kv-int8") KvInt8{}.choose(codecs);
  if (kv == "kv-int4") KvInt4{}.choose(codecs);
  return codecs;
}

std::vector<Burst> bursts_of(const Settings& settings) {
  std::vector<Burst> bursts;
  if (settings.prefill > 1) bursts.push_back({fmt::format("prefill of {}", settings.prefill), 1, settings.prefill, 1});
  for (const int sequences : settings.decode) {
    bursts.push_back({fmt::format("decode of {}", sequences), sequences, 1, std::max(8 / sequences, 2)});
  }
  return bursts;
}

void run(const Settings& settings) {
  const Model model = open_model(settings.model);
  const CodecTable codecs = codecs_of(settings.quant, settings.kv);
  const std::vector<Burst> bursts = bursts_of(settings);
  const Footprint sizes = footprint(model.shape, codecs, 1);
  const Bytes sequence = sizes.slot + std::max(settings.context, settings.prefill) * sizes.page;
  const Bytes needed = sizes.weights + (std::ranges::max(settings.decode) + 1) * sequence + Prober::buffer_bytes;
  if (needed > detail::available_memory()) {
    throw InputError(fmt::format("this needs {} of memory, and {} is available", detail::format_size(needed),
                                 detail::format_size(detail::available_memory())));
  }

  const auto start = std::chrono::steady_clock::now();
  const std::unique_ptr<Backend> backend = make_backend(model, codecs, settings.backend);
  const BackendInfo& info = backend->info();
  std::FILE* notes = settings.json ? stderr : stdout;
  fmt::print(notes, "{} ({} weights) in {}, on {} threads of {} with {}\n", model.name,
             model.synthetic() ? "synthetic" : "real", settings.quant, info.threads, info.device, info.instruction_set);
  fmt::print(notes, "Ready in {:.1f} s\n", seconds(std::chrono::steady_clock::now() - start));

  Session session(info);
  Workload workload(model, codecs, *backend, bursts, settings.context);
  for (int round = 1; round <= settings.rounds; ++round) {
    fmt::print(stderr, "round {} of {}\n", round, settings.rounds);
    for (const Burst& burst : bursts) {
      session.measure(workload, burst);
    }
  }
  settings.json ? fmt::print("{}\n", session.json(bursts).dump()) : session.print(bursts);
  const Bytes peak = detail::peak_resident_memory() - Prober::buffer_bytes;
  fmt::print(notes, "\nPeak memory, less the probe's buffer: {}, or {:.1f}% of weights plus the pool in use\n",
             detail::format_size(peak), 100.0 * peak / workload.memory_in_use());
}

void declare(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.model, "A built-in shape, a folder or a hub id");
  app.add_option("--quant", settings.quant)->check(CLI::IsMember({"fp32", "bf16", "int8", "int4"}));
  app.add_option("--kv", settings.kv, "Of keys and values")->check(CLI::IsMember({"bf16", "kv-int8", "kv-int4"}));
  app.add_option("--threads", settings.backend.threads, "0 means every core");
  app.add_option("--instruction-set", settings.backend.instruction_set, "As in servelab; the best by default");
  app.add_option("--rounds", settings.rounds, "Bursts of each kind")->check(CLI::Range(1, 1000));
  app.add_option("--prefill", settings.prefill, "Tokens of the prompt; 0 for none")->check(CLI::Range(0, 1 << 18));
  app.add_option("--decode", settings.decode, "Numbers of sequences")->delimiter(',')->check(CLI::Range(1, 4096));
  app.add_flag("--json", settings.json, "Print every reading as JSON");
  app.add_option("--context", settings.context, "Tokens that a decoding sequence has")->check(CLI::Range(1, 1 << 18));
}

}  // namespace
}  // namespace serve::bench

int main(int argc, char** argv) try {
  serve::bench::Settings settings;
  CLI::App app("Times the CPU kernels as shares of this machine's measured limits.");
  serve::bench::declare(app, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  serve::bench::run(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_kernels: %s\n", error.what());
  return dynamic_cast<const serve::InputError*>(&error) ? 2 : 1;
}
