#pragma once
// The commands of `servelab`. Each is one file that defines its maker; program.cpp lists them.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include <serve/core/progress.hpp>
#include <serve/study/any_engine.hpp>

#include "src/results/settings.hpp"
#include "src/support/flags.hpp"
#include "tools/run/makers.hpp"

namespace serve::detail {

class Command {
 public:
  virtual ~Command() = default;

  /// Binds flags to the command's members.
  virtual void declare(Flags& flags) = 0;
  /// Results go to standard output; a failure is an exception.
  virtual void run() = 0;
};

std::unique_ptr<Command> bench_command(const PolicyNames& defaults, const std::string& router, Offer offer);
std::unique_ptr<Command> serve_command(const PolicyNames& defaults, const std::string& router, Offer offer);
std::unique_ptr<Command> plan_command(const Catalogue& policies);
std::unique_ptr<Command> study_command(const Catalogue& policies);
std::unique_ptr<Command> reproduce_command(const Catalogue& policies);
std::unique_ptr<Command> compare_command(const Catalogue& policies);
std::unique_ptr<Command> eval_command(const Catalogue& policies);
std::unique_ptr<Command> generate_command(const Catalogue& policies);
std::unique_ptr<Command> score_command(const Catalogue& policies);
std::unique_ptr<Command> tokenize_command(const Catalogue& policies);
std::unique_ptr<Command> calibrate_command(const Catalogue& policies);
std::unique_ptr<Command> list_command(const Catalogue& policies);
std::unique_ptr<Command> keys_command(const Catalogue& policies);
std::unique_ptr<Command> weight_cache_command(const Catalogue& policies);
std::unique_ptr<Command> new_command(const Catalogue& policies);

/// Sets flags from a command's arguments. If they ask for help, prints it and returns false.
/// Throws InputError for a flag that is unknown, has a bad value, or would be read by nothing.
bool parse_arguments(const Flags& flags, const std::string& program, const std::string& summary,
                     std::span<char* const> arguments);

/// A bar on a terminal, and a line every ten seconds elsewhere. Work that ends within a second shows nothing.
Progress terminal_progress();

/// One line, below any progress bar. Control characters, as users' text may bring, become spaces.
void print_notice(std::string_view text);

/// Throws InputError if one of a command's outputs is another of them, or one of its inputs, however the two are
/// spelled. An empty path is a flag that was not given, and an input that is no file is a name.
void require_separate_files(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs);

bool is_standard_output(const std::string& path);

/// The files that a model or a tokenizer is made of, if `name` is their folder, and else `name` itself.
std::vector<std::string> files_of_model(const std::string& name);
/// Whatever the engine's flags may name as a file to read, and `others`.
std::vector<std::string> inputs_of(const EngineSettings& settings, std::vector<std::string> others = {});
/// The same for the flags of a fleet's roles too.
std::vector<std::string> inputs_of(const BenchSettings& settings, std::vector<std::string> others);

bool is_built_in(const std::string& model);

/// Where a model's tokenizer is. No weights are downloaded for it.
std::filesystem::path tokenizer_folder(const std::string& model, const Progress& progress);

/// `name` stays empty for the model's own template.
Flag& add_chat_format(Flags& flags, std::string& name);

/// Refuses the simulator, whose tokens are made up.
void require_tensors(const EngineSettings& settings, std::string_view command);

/// for_each_json_object on `--input`, which must have been given. An empty one earns a warning.
void read_json_lines(const std::string& path, const std::function<void(const nlohmann::json&, std::int64_t)>& take);

/// The member `key` of such a line. Throws InputError unless it is a list of whole numbers.
std::vector<TokenId> token_ids(const nlohmann::json& list, std::string_view key);

/// To standard output, with no buffering.
void print_at_once(const std::string& text);

/// The flags of `vllm serve` and `vllm bench serve` that are other words for ours. A result records ours.
class VllmFlags {
 public:
  void declare_engine(Flags& flags);
  static void declare_server(Flags& flags);
  void declare_client(Flags& flags);

  // These come once all flags are read, and throw InputError where one of vLLM's contradicts one of ours.
  void apply(EngineSettings& settings) const;
  void check_dataset(const WorkloadOptions& workload) const;
  /// Where the result goes, given --result-filename. It makes --result-dir.
  std::string result_path(std::string name, const BenchSettings& settings) const;
  const std::string& label() const { return label_; }

 private:
  std::optional<bool> prefix_caching_;
  std::string weights_;  ///< Each of these is a policy's name, or empty.
  std::string kv_;
  std::string state_;

  std::string scheduling_;
  std::string revision_;

  std::string dataset_;
  bool saves_result_ = false;
  std::string result_folder_;
  std::string label_;
};

/// vLLM's `-tp=1` as `--tensor-parallel-size=1`; any other argument as it is.
std::string with_long_name(const std::string& argument);

/// Why a flag of vLLM 0.36's has no place here; nothing if vLLM has no such flag. `flag` has its dashes.
std::optional<std::string> refusal_of_vllm_flag(const std::string& flag);

}  // namespace serve::detail
