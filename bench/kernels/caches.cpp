// What a small cache or a sparse read saves on `cpu`. Each contender decodes by turns with the plain one, with a probe
// of the memory's bandwidth before each turn. bench/README.md has the figures.

#include <algorithm>
#include <functional>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/policies/cache/mean_key.hpp>
#include <serve/policies/cache/quest.hpp>
#include <serve/policies/quant/int4.hpp>
#include <serve/policies/quant/kivi.hpp>
#include <serve/policies/quant/kv_fp8.hpp>
#include <serve/policies/quant/kv_hadamard.hpp>
#include <serve/policies/quant/kv_int4.hpp>
#include <serve/policies/quant/kv_int8.hpp>
#include <serve/policies/quant/state_bf16.hpp>
#include <serve/policies/quant/state_deferred.hpp>
#include <serve/policies/quant/state_feedback.hpp>
#include <serve/policies/quant/state_int8.hpp>

#include "bench/kernels/workload.hpp"
#include "examples/policies/quant/centred_kv.hpp"
#include "kernels/cpu/limits.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::bench {
namespace {

struct Settings {
  std::string model = "qwen3.5-0.8b";
  BackendOptions backend;
  int context = 16384;
  int sequences = 32;
  int period = StateDeferred{}.period;
  int rounds = 15;
};

struct Entry {
  std::string name;
  std::function<void(CodecTable&)> choose;
};

template <class Scheme>
Entry scheme(std::string name) {
  return {std::move(name), [](CodecTable& table) { Scheme{}.choose(table); }};
}

Entry deferred(const Entry& entry, int period) {
  return {entry.name + ", deferred", [=](CodecTable& table) {
            entry.choose(table);
            StateDeferred{period}.choose(table);
          }};
}

template <SparseReads Policy>
Entry sparse(const std::string& name) {
  Policy policy;
  policy.reads.dense_layers = 0;
  return {name, [=](CodecTable& table) { table.set_sparse_read(detail::sparse_read_of(policy, name)); }};
}

struct Contender {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Workload> workload;
  // By round.
  std::vector<double> kernel_times;
  std::vector<double> step_times;
  std::vector<double> of_bandwidth;
  double bytes = 0;  ///< That the kernels have to move in a step.
};

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size()))];
}

/// The median over the rounds, with its quartiles.
std::string as_share_of(std::vector<double> times, const std::vector<double>& plain) {
  std::ranges::transform(times, plain, times.begin(), std::divides{});
  return fmt::format("{:.0f}% ({:.0f} to {:.0f})", 100 * quantile(times, 0.5), 100 * quantile(times, 0.25),
                     100 * quantile(times, 0.75));
}

double bytes_of_a_step(const ModelShape& shape, const CodecTable& codecs, KernelFamily family, const Burst& burst,
                       int context) {
  const Tokens block_size = fitting_block_size(codecs, 1);
  const Footprint sizes = footprint(shape, codecs, block_size);
  if (family == KernelFamily::delta_net) return static_cast<double>(burst.sequences * sizes.state_traffic);
  const double whole = static_cast<double>(sizes.page) / static_cast<double>(block_size);
  const detail::SparseRead* read = codecs.sparse_read();
  if (read == nullptr) return burst.sequences * context * whole;
  const double summary =
      static_cast<double>(shape.layer_heads() * read->summary_bytes(shape.attention().head_size)) / read->budget.page;
  return burst.sequences * (context * summary + static_cast<double>(read->budget.tokens) * (whole - summary));
}

/// The first entry is the plain one. Weights are in int4.
void compare(const Settings& settings, KernelFamily family, const Burst& burst, int context,
             const std::vector<Entry>& entries) {
  const Model model = open_model(settings.model);
  std::vector<Contender> contenders(entries.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    CodecTable codecs;
    Int4{}.choose(codecs);
    entries[i].choose(codecs);
    Contender& one = contenders[i];
    one.backend = make_backend(model, codecs, settings.backend);
    one.workload = std::make_unique<Workload>(model, codecs, *one.backend, std::vector{burst}, context);
    one.bytes = bytes_of_a_step(model.shape, codecs, family, burst, context);
  }
  const BackendInfo& info = contenders.front().backend->info();
  detail::ThreadPool threads(info.threads);
  detail::Prober prober(threads);
  for (int round = 0; round < settings.rounds; ++round) {
    const double bandwidth = prober.read_bandwidth();
    for (Contender& one : contenders) {
      one.step_times.push_back(one.workload->run(burst));
      one.kernel_times.push_back(one.workload->time_in(family));
      one.of_bandwidth.push_back(one.bytes / one.kernel_times.back() / bandwidth);
    }
  }
  fmt::print("\n{}, {}, on {} threads of {} with {}\n", model.name, burst.name, info.threads, info.device,
             info.instruction_set);
  fmt::print("{:<26}{:>12}{:>20}{:>14}{:>10}{:>20}\n", "", name_of(family), "of the first's", "of bandwidth", "step",
             "of the first's");
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Contender& one = contenders[i];
    fmt::print("{:<26}{:>9.2f} ms{:>20}{:>13.0f}%{:>7.1f} ms{:>20}\n", entries[i].name,
               1e3 * quantile(one.kernel_times, 0.5), as_share_of(one.kernel_times, contenders[0].kernel_times),
               100 * quantile(one.of_bandwidth, 0.5), 1e3 * quantile(one.step_times, 0.5),
               as_share_of(one.step_times, contenders[0].step_times));
  }
}

void run(const Settings& settings) {
  const auto plain = [](CodecTable& /*table*/) {};
  if (settings.context > 0) {
    compare(settings, KernelFamily::attention, {fmt::format("one sequence of {} tokens", settings.context), 1, 1, 4},
            settings.context,
            {{"bf16", plain},
             scheme<KvInt8>("kv-int8"),
             scheme<KvFp8>("kv-fp8"),
             scheme<KvInt4>("kv-int4"),
             scheme<KvHadamard>("kv-hadamard"),
             scheme<CentredKv>("centred-kv"),
             scheme<Kivi>("kivi"),
             sparse<Quest>("quest"),
             sparse<MeanKey>("mean-key")});
  }
  if (settings.sequences > 0) {
    compare(settings, KernelFamily::delta_net,
            {fmt::format("{} sequences", settings.sequences), settings.sequences, 1, settings.period}, 4,
            {{"fp32", plain},
             scheme<StateBf16>("state-bf16"),
             scheme<StateFeedback>("state-feedback"),
             scheme<StateInt8>("state-int8"),
             deferred({"fp32", plain}, settings.period),
             deferred(scheme<StateBf16>("state-bf16"), settings.period),
             deferred(scheme<StateFeedback>("state-feedback"), settings.period),
             deferred(scheme<StateInt8>("state-int8"), settings.period)});
  }
}

}  // namespace
}  // namespace serve::bench

int main(int argc, char** argv) try {
  serve::bench::Settings settings;
  CLI::App app("Times attention under each KV codec and sparse read, and the recurrence under each codec of states.");
  app.option_defaults()->always_capture_default();
  app.add_option("--model", settings.model, "A built-in shape, a folder or a hub id");
  app.add_option("--threads", settings.backend.threads, "0 means every core");
  app.add_option("--instruction-set", settings.backend.instruction_set, "As in servelab; the best by default");
  app.add_option("--context", settings.context, "For attention; 0 leaves it out")->check(CLI::Range(0, 1 << 18));
  app.add_option("--sequences", settings.sequences, "For the states; 0 leaves them out")->check(CLI::Range(0, 4096));
  app.add_option("--period", settings.period, "Of state-deferred")->check(CLI::Range(1, serve::longest_state_period));
  app.add_option("--rounds", settings.rounds)->check(CLI::Range(1, 1000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  serve::bench::run(settings);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_caches: %s\n", error.what());
  return dynamic_cast<const serve::InputError*>(&error) ? 2 : 1;
}
