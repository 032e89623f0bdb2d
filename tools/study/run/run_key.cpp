#include "tools/study/run/run_key.hpp"

#include <filesystem>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/backend/backends.hpp>
#include <serve/core/error.hpp>
#include <serve/sim/profile.hpp>

#include "src/backend/factory.hpp"
#include "src/loader/checksum.hpp"
#include "src/loader/hub/hub.hpp"
#include "src/results/provenance.hpp"
#include "src/support/machine.hpp"
#include "tools/study/plan/setting.hpp"
#include "tools/study/run/children.hpp"

namespace serve::detail::studies {
namespace {

/// The GPU's name, or why there is none. A child asks, since CUDA does not work in the children of a process that has
/// used it, and those make the runs. They inherit the answer.
const std::string& gpu_identity() {
  static const std::string identity = [] {
    std::string answer;
    Children children;
    children.start([](int) { throw Error(gpu_name()); }, [&](const std::string& message) { answer = message; });
    children.finish_one();
    return answer;
  }();
  return identity;
}

/// Only the kinds of file that a model is made of, so that notes or results may lie beside them.
std::string model_files(const std::filesystem::path& folder) {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool counts =
        name.find(".safetensors") != std::string::npos || name.ends_with("config.json") || name == "tokenizer.json";
    if (!counts || !entry.is_regular_file()) continue;
    files.insert(fmt::format("{} {} {}", name, entry.file_size(), entry.last_write_time().time_since_epoch().count()));
  }
  return fmt::format("{}", fmt::join(files, "\n"));
}

/// What `sim` reads of a model, whose weights need not be there and are not downloaded.
std::string shape_files(const std::string& name, const Progress& progress) {
  const Model model = open_model_shape(name, progress);
  if (!model.folder.empty()) return model_files(model.folder);
  std::error_code ignored;
  if (std::filesystem::is_directory(name, ignored)) return model_files(name);
  return is_hub_id(name) ? hash_file(fetch_model_config(name, progress), HashKind::sha256) : "";
}

std::string read_content(const std::string& setting, const std::string& value, const Progress& progress) {
  if (setting == "model" || setting == "quality.baseline-model") {
    const Model model = open_model(value, progress);
    return model.folder.empty() ? "" : model_files(model.folder);
  }
  if (setting == "device") return to_toml(load_profile(value));
  if (setting == "trace") {
    std::string digest = trace_digest({.trace = {.source = value}});
    if (digest.empty()) throw InputError("a study reads its trace once for each run, so it cannot come through a pipe");
    return digest;
  }
  std::error_code ignored;
  if (setting == "trace-tokenizer" && std::filesystem::is_directory(value, ignored)) return model_files(value);
  const bool may_name_file = setting == "trace-tokenizer" || setting == "acceptance-from" ||
                             setting == "replay-steps" || setting.find('.') != std::string::npos;
  return may_name_file && std::filesystem::is_regular_file(value, ignored) ? hash_file(value, HashKind::sha256) : "";
}

}  // namespace

const std::string& RunKeys::content(const std::string& setting, const std::string& value, bool simulated) {
  const bool only_shape = simulated && setting == "model";
  const std::tuple question{setting, value, only_shape};
  if (const auto known = contents_.find(question); known != contents_.end()) return known->second;
  std::string answer = only_shape ? shape_files(value, progress_) : read_content(setting, value, progress_);
  return contents_.emplace(question, std::move(answer)).first->second;
}

std::string RunKeys::key(const BenchSettings& settings) {
  BenchSettings copy = settings;
  Flags flags;
  add_bench_flags(flags, copy);
  return key(flags, settings.engine.options);
}

std::string RunKeys::key(const EvalSettings& settings) {
  EvalSettings copy = settings;
  Flags flags;
  add_engine_flags(flags, copy.engine);
  add_eval_flags(flags, copy.eval, quality_prefix);
  return key(flags, settings.engine.options);
}

std::string RunKeys::key(const Flags& flags, const EngineOptions& options) {
  constexpr std::size_t digits = 20;
  constexpr std::size_t machine_digits = 6;
  const bool simulated = backend_traits(options.backend).simulated;
  std::string identity = program_digest();
  const auto add = [&](const std::string& setting, const std::string& value) {
    identity += fmt::format("\n{} {} {} {}", setting, value.size(), value, content(setting, value, simulated));
  };
  for (const Flag& flag : flags.all()) {
    for (const std::string& text : flag.get()) {
      add(flag.name, text);
    }
  }
  for (const auto& [parameter, value] : options.settings) {
    add("set." + parameter, value);
  }
  std::string work = sha256(identity).substr(0, digits);
  if (simulated) return work;
  const std::string machine = fmt::format("{} x {} {}", usable_cores(), processor_name(),
                                          backend_traits(options.backend).on_gpu ? gpu_identity() : "");
  return work + "-" + sha256(machine).substr(0, machine_digits);
}

std::string work_of(const std::string& key) { return key.substr(0, key.find('-')); }

std::string machine_of(const std::string& key) { return key.substr(work_of(key).size()); }

}  // namespace serve::detail::studies
