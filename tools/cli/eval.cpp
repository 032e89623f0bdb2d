#include "tools/eval/eval.hpp"

#include <fmt/format.h>

#include <serve/backend/backends.hpp>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tools/cli/command.hpp"
#include "tools/run/bench.hpp"

namespace serve::detail {
namespace {

class Eval final : public Command {
 public:
  explicit Eval(const Catalogue& policies) : policies_(&policies) {}

  void declare(Flags& flags) override {
    flags.add("result-filename", result_path_, "FILE", "the result as JSON; - is standard output");
    add_eval_flags(flags, settings_);
  }

  void run() override {
    std::vector<std::string> others = files_of_model(settings_.eval.baseline_model);
    others.push_back(settings_.eval.text);
    require_separate_files({result_path_}, inputs_of(settings_.engine, others));
    std::optional<OutputFile> file;  // Opened before the run, so that a bad path costs nothing.
    if (!result_path_.empty()) file.emplace(result_path_);
    leave_out_what_is_idle();
    const nlohmann::ordered_json result = eval_json(settings_, run_eval(settings_, *policies_, terminal_progress()));
    if (file) {
      file->write(one_key_a_line(result));
      file->commit();
    }
    fmt::print(is_standard_output(result_path_) ? stderr : stdout, "{}", eval_table(result));
  }

 private:
  void leave_out_what_is_idle() {
    settings_.eval.check();
    if (backend_traits(settings_.engine.options.backend).simulated) return;  // The run refuses that.
    const IdlePolicies idle = idle_policies(settings_, *policies_, terminal_progress());
    if (!idle.everywhere.empty()) throw InputError("nothing would be measured: " + idle.everywhere);
    if (idle.in_windows.empty()) return;
    print_notice("only the tasks are run, as the windows would measure nothing: " + idle.in_windows);
    settings_.eval = settings_.eval.without_windows();
  }

  const Catalogue* policies_;
  EvalSettings settings_;
  std::string result_path_;
};

}  // namespace

std::unique_ptr<Command> eval_command(const Catalogue& policies) { return std::make_unique<Eval>(policies); }

}  // namespace serve::detail
