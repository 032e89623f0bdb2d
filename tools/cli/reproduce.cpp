#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "tools/cli/command.hpp"
#include "tools/study/run/reproduction.hpp"
#include "tools/study/run/run_file.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail {
namespace {

void print_first_lines(const char* heading, const std::vector<std::string>& lines) {
  constexpr std::size_t most_shown = 12;
  if (!lines.empty()) fmt::print("{}\n", heading);
  for (std::size_t i = 0; i < std::min(lines.size(), most_shown); ++i) {
    fmt::print("  {}\n", studies::printable(lines[i]));
  }
  if (lines.size() > most_shown) fmt::print("  and {} more\n", lines.size() - most_shown);
}

class Reproduce final : public Command {
 public:
  explicit Reproduce(const Catalogue& policies) : policies_(policies) {}

  void declare(Flags& flags) override {
    flags.add("RESULT", file_, "FILE", "of `bench`, of `eval`, or from a study's runs/");
    flags.add("with", options_.overrides, "KEY=VALUE", "a setting in place of the recorded one, as for a moved file");
    flags.add("tolerance", options_.tolerance, {0, 1e6}, "by what share a measured time may differ");
    flags.add("result-filename", new_file_, "FILE", "keeps the new result");
  }

  void run() override {
    if (file_.empty()) throw InputError("name a result file");
    std::error_code ignored;
    if (new_file_ == "-" || std::filesystem::equivalent(file_, new_file_, ignored)) {
      throw InputError("--result-filename needs a file of its own");
    }
    require_separate_files({new_file_}, recorded_inputs());
    std::optional<OutputFile> output;
    if (!new_file_.empty()) output.emplace(new_file_);
    options_.progress = terminal_progress();
    const studies::Reproduction outcome = studies::reproduce(file_, policies_, options_);
    if (output) {
      output->write(outcome.result);
      output->commit();
    }
    print_first_lines("The circumstances differ:", outcome.remarks);
    print_first_lines("The results differ:", outcome.mismatches);
    if (outcome.mismatches.empty()) return fmt::print("It matches, in all {} values compared.\n", outcome.compared);
    std::fflush(stdout);
    throw Error(fmt::format("it does not match, in {} of {} values", outcome.mismatches.size(), outcome.compared));
  }

 private:
  /// Any setting may name a file, by itself or after `=`.
  std::vector<std::string> recorded_inputs() const {
    std::vector<std::string> texts = options_.overrides;
    const Json result = read_json(file_, studies::max_run_size);
    const Json::json_pointer place("/provenance/settings");
    for (const Json& text : result.contains(place) ? result.at(place).flatten() : Json()) {
      if (text.is_string()) texts.push_back(text);
    }
    std::vector<std::string> inputs;
    for (const std::string& text : texts) {
      std::ranges::copy(files_of_model(text), std::back_inserter(inputs));
      std::ranges::copy(files_of_model(text.substr(text.find('=') + 1)), std::back_inserter(inputs));
    }
    return inputs;
  }

  const Catalogue& policies_;
  std::string file_;
  std::string new_file_;
  studies::ReproductionOptions options_;
};

}  // namespace

std::unique_ptr<Command> reproduce_command(const Catalogue& policies) { return std::make_unique<Reproduce>(policies); }

}  // namespace serve::detail
