#pragma once
// Simulated runs from a line of flags, in this process or by the program.

#include <string>

#include <serve/study/catalogue.hpp>

#include "src/support/json.hpp"
#include "tests/support/program.hpp"
#include "tools/run/bench.hpp"

namespace serve::test {

inline const std::string on_h100 =
    "--device " + source_path("tests/data/profiles/h100.toml").string() + " --model llama-3.1-8b ";

/// The shipped policies, and the manual's `pin-tool-calls` and `shortest-prompt`.
const Catalogue& catalogue();

/// `flags` are pairs of `--name value`, and the back end is `sim`.
detail::BenchSettings settings_from(const std::string& flags);
detail::BenchRun simulate(const std::string& flags, const Catalogue& policies = catalogue());
/// That run's result file, less what tells the policies or the moment apart.
detail::Json metrics_of(const std::string& flags);

/// `servelab bench --backend sim`, with the result on standard output.
ProgramRun bench(const std::string& flags);
detail::Json result_of(const std::string& flags);

/// What a scheduler needs beside its name to run at all.
std::string scheduler_flags(const std::string& name);

/// A scheduler that calls `look` with each request that it admits, and otherwise serves them in turn.
struct Looker {
  std::function<void(Step&, const Request&)> look;

  void schedule(Step& step) const {
    step.continue_residents();
    for (const Request& request : step.waiting()) {
      if (step.has_preempted() || !step.run(request)) break;
      look(step, request);
    }
  }
};

Result run_under(AnyScheduler scheduler, const std::string& flags);

}  // namespace serve::test
