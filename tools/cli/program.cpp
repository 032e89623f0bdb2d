// Picks the command, and turns exceptions into one line and an exit status.

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <new>

#include <fmt/format.h>

#include <serve/core/version.hpp>
#include <serve/study/catalogue.hpp>
#include <serve/study/program.hpp>

#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve {
namespace detail {
namespace {

constexpr const char* bench_summary = "Runs a workload and reports serving metrics";
constexpr const char* serve_summary = "Serves an OpenAI-compatible API, as `vllm serve` does";

struct CommandEntry {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)(const Catalogue&);
};

template <auto MakeCommand>
std::unique_ptr<Command> with_any_engine(const Catalogue& policies) {
  return MakeCommand({}, {}, Offer::of(policies));
}

constexpr CommandEntry commands[] = {
    {"bench", bench_summary, with_any_engine<bench_command>},
    {"serve", serve_summary, with_any_engine<serve_command>},
    {"study", "Runs a sweep from a manifest, and writes a report with figures", study_command},
    {"plan", "Finds the cheapest deployments that meet latency targets under a load", plan_command},
    {"reproduce", "Runs a result again from its provenance, and says whether it matches", reproduce_command},
    {"compare", "Sets results side by side, those of `vllm bench serve` too", compare_command},
    {"eval", "Measures the quality that a scheme loses: KL divergence, perplexity and long-context tasks",
     eval_command},
    {"generate", "Streams a model's answer to one prompt, or answers a file of them", generate_command},
    {"score", "Gives the likeliest tokens along forced continuations", score_command},
    {"tokenize", "Turns lines of text into token ids", tokenize_command},
    {"calibrate", "Fits a device profile for the simulator to measured steps, serving runs or kernels",
     calibrate_command},
    {"list", "Lists the policies with their parameters, the built-in models and the devices", list_command},
    {"keys", "Lists the keys of results, traces, manifests and every other format", keys_command},
    {"weight-cache", "Shows or clears the encoded weights that are kept on disk", weight_cache_command},
    {"new", "Writes a starter project for a policy of your own", new_command},
};

void print_version() { fmt::print("ServeLab {}\n", version()); }

void print_usage(const std::string& program) {
  fmt::print("ServeLab {}: research on LLM serving\n\nUsage: {} COMMAND [FLAGS]\n\n", version(), program);
  for (const CommandEntry& command : commands) {
    fmt::print("  {:<14}{}\n", command.name, command.summary);
  }
  fmt::print("\n`{} COMMAND --help` lists a command's flags.\n", program);
}

void run_command(Command& command, const std::string& program, const char* summary, std::span<char* const> arguments) {
  Flags flags;
  command.declare(flags);
  if (parse_arguments(flags, program, summary, arguments)) command.run();
}

void dispatch(const Catalogue& policies, const std::string& program, std::span<char* const> arguments) {
  if (arguments.empty()) throw InputError(fmt::format("no command was given; `{} --help` lists them", program));
  const std::string_view word = arguments.front();
  if (word == "--help" || word == "-h" || word == "help") return print_usage(program);
  if (word == "--version") return print_version();
  std::vector<std::string> names;
  for (const CommandEntry& command : commands) {
    if (word == command.name) {
      return run_command(*command.make(policies), program + " " + command.name, command.summary, arguments.subspan(1));
    }
    names.emplace_back(command.name);
  }
  throw InputError(unknown_name("command", word, names));
}

int guarded(int argc, char** argv, const std::function<void(const std::string&, std::span<char* const>)>& action) {
  const std::string program = std::filesystem::path(argv[0]).filename();
  const auto fail = [&](std::string_view message, int status) {
    print_notice(fmt::format("{}: {}", program, message));
    return status;
  };
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on a file's size is then an error like a full disk.
  try {
    action(program, std::span(argv, argc).subspan(1));
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? 0 : fail("cannot write to standard output", 1);
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}

}  // namespace

int bench_main(const PolicyNames& names, const EngineMaker& make_engine, const Catalogue& others,
               const std::string& router, int argc, char** argv) {
  const auto only_ours = [&](const PolicyNames& asked) {
    for (const auto member : {&PolicyNames::scheduler, &PolicyNames::cache, &PolicyNames::quant}) {
      if (canonical_name(asked.*member) != names.*member) {
        throw InputError(fmt::format("this program is built for {}, not {}", names.*member, asked.*member));
      }
    }
    return with_drafter(make_engine, others, asked.drafter);
  };
  return guarded(argc, argv, [&](const std::string& program, std::span<char* const> arguments) {
    const std::string_view word = arguments.empty() ? "" : arguments.front();
    if (word == "--version") return print_version();
    if (word == "serve") {
      return run_command(*serve_command(names, router, {only_ours, &others}), program + " serve", serve_summary,
                         arguments.subspan(1));
    }
    const std::string summary = fmt::format("{}. `{} serve` answers over HTTP instead", bench_summary, program);
    run_command(*bench_command(names, router, {only_ours, &others}), program, summary.c_str(), arguments);
  });
}

}  // namespace detail

int servelab_main(const Catalogue& policies, int argc, char** argv) {
  return detail::guarded(argc, argv, [&](const std::string& program, std::span<char* const> arguments) {
    detail::dispatch(policies, program, arguments);
  });
}

}  // namespace serve
