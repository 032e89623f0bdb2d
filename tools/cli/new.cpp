// `servelab new`: a folder with a working policy. The policies are the manual's examples, under the user's name.

#include <algorithm>
#include <cctype>
#include <climits>
#include <filesystem>

#include <fmt/format.h>
#include <unistd.h>

#include <serve/study/catalogue.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {

/// examples/
std::span<const EmbeddedFile> starter_files();

namespace {

namespace fs = std::filesystem;

struct Starter {
  std::string_view kind;
  std::string_view folder;        ///< Below policies/.
  std::string_view example;       ///< The policy that it starts from.
  std::string_view benchmarks;    ///< The arguments of serve_add_benchmarks, with {} for the header.
  std::string_view study = kind;  ///< The stem of its manifest.
};

constexpr Starter starters[] = {
    {"scheduler", "scheduler", "shortest-prompt", "SCHEDULERS {} CACHES lru none QUANTS bf16"},
    {"eviction", "cache", "fewest-hits", "SCHEDULERS vllm-v1 CACHES {} QUANTS bf16"},
    {"checkpoints", "cache", "regular-checkpoints", "SCHEDULERS vllm-v1 CACHES lru+{} QUANTS bf16"},
    {"retention", "cache", "large-values", "SCHEDULERS vllm-v1 CACHES {} QUANTS bf16"},
    {"sparse", "cache", "mean-and-spread", "SCHEDULERS vllm-v1 CACHES lru+{} QUANTS bf16"},
    {"tier", "cache", "long-prefixes", "SCHEDULERS vllm-v1 CACHES lru+{} QUANTS bf16"},
    {"quant", "quant", "clipped-int4", "SCHEDULERS vllm-v1 CACHES lru none QUANTS {}"},
    {"kv", "quant", "centred-kv", "SCHEDULERS vllm-v1 CACHES lru none QUANTS {}"},
    {"codebook", "quant", "power4", "SCHEDULERS vllm-v1 CACHES lru none QUANTS {}", "quant"},
    {"codec", "quant", "five-levels", "SCHEDULERS vllm-v1 CACHES lru none QUANTS {}", "quant"},
    {"quantizer", "quant", "balanced", "SCHEDULERS vllm-v1 CACHES lru none QUANTS {}", "quant"},
    {"drafter", "drafter", "last-follower", "DRAFTERS {}"},
    {"router", "router", "warm-or-idle", "CACHES lru ROUTERS {}"},
    {"autoscaler", "autoscaler", "short-queues", "CACHES lru AUTOSCALERS {}"},
};

constexpr std::size_t longest_name = 64;

Starter find_starter(std::string_view kind) {
  std::vector<std::string> kinds;
  for (const Starter& starter : starters) {
    if (starter.kind == kind) return starter;
    kinds.emplace_back(starter.kind);
  }
  throw InputError(unknown_name("kind of policy", kind, kinds));
}

/// ShortestPrompt, shortest_prompt and shortest-prompt are all the last.
std::string policy_name_from(const std::string& given) {
  std::string name;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto letter = static_cast<unsigned char>(given[i]);
    const bool begins_word =
        i > 0 && std::isupper(letter) != 0 && std::islower(static_cast<unsigned char>(given[i - 1])) != 0;
    if (begins_word) name += '-';
    name += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
  }
  // A type's name marks its words by capitals, so a word cannot begin with a digit.
  const auto is_word = [](const std::string& word) {
    return !word.empty() && word.front() >= 'a' &&
           word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789") == std::string::npos;
  };
  if (name.empty() || name.back() == '-' || name.size() > longest_name ||
      !std::ranges::all_of(split(name, '-'), is_word)) {
    throw InputError(
        fmt::format("'{}' cannot name a policy: use up to {} letters, digits and hyphens, each word "
                    "beginning with a letter, as in shortest-prompt",
                    given, longest_name));
  }
  return name;
}

std::string stem_of(std::string_view name) { return replace_all(name, "-", "_"); }

std::string type_of(std::string_view name) {
  std::string type;
  for (std::string word : split(name, '-')) {
    word.front() = static_cast<char>(std::toupper(word.front()));
    type += word;
  }
  return type;
}

std::string starter_text(const std::string& name) {
  return std::string(std::ranges::find(starter_files(), name, &EmbeddedFile::name)->text);
}

/// Where find_package finds the ServeLab that this program was built with; empty if the program has been taken from it.
fs::path package_folder() {
  std::error_code ignored;
  const fs::path here = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const fs::path note = here / "serve_package.txt";  // Left by serve_add_program.
  if (fs::exists(note, ignored)) return read_text(note, PATH_MAX);
  for (const fs::path& folder : {here, here / SERVE_PACKAGE_FROM_PROGRAM}) {
    if (fs::exists(folder / "serveConfig.cmake", ignored)) return folder.lexically_normal();
  }
  return {};
}

void write_project(const fs::path& folder, const Starter& starter, const std::string& name) {
  const auto header_of = [&](std::string_view policy) {
    return fmt::format("policies/{}/{}.hpp", starter.folder, stem_of(policy));
  };
  const auto filled = [&](const std::string& file) {
    std::string text = replace_all(starter_text("starter/" + file + ".in"), "@name@", name);
    text = replace_all(text, "@stem@", stem_of(name));
    text = replace_all(text, "@benchmarks@", fmt::format(fmt::runtime(starter.benchmarks), header_of(name)));
    return replace_all(text, "@package@", package_folder().string());
  };
  fs::create_directories((folder / header_of(name)).parent_path());
  write_file(folder / header_of(name),
             replace_all(starter_text(header_of(starter.example)), type_of(starter.example), type_of(name)));
  write_file(folder / "CMakeLists.txt", filled("CMakeLists.txt"));
  write_file(folder / "study.toml", filled(fmt::format("{}.toml", starter.study)));
  write_file(folder / ".gitignore", filled("gitignore"));
}

class New final : public Command {
 public:
  explicit New(const Catalogue& policies) : policies_(&policies) {}

  void declare(Flags& flags) override {
    flags.add("KIND", kind_, "KIND",
              "scheduler, eviction (of prefixes), checkpoints, tier, retention (KV eviction), sparse, quant, codebook, "
              "codec, quantizer, kv (a KV codec), drafter, router or autoscaler");
    flags.add("NAME", name_, "NAME", "the policy's name, as in shortest-prompt");
    flags.add("out", folder_, "DIR", "the folder to make; by default, NAME");
  }

  void run() override {
    if (name_.empty()) throw InputError("give a kind of policy and a name, as in: new scheduler shortest-prompt");
    const Starter starter = find_starter(canonical_name(kind_));
    const std::string name = policy_name_from(name_);
    refuse_if_taken(starter, name);
    const fs::path folder = (fs::path(folder_.empty() ? name_ : folder_) / "").parent_path();
    try {
      make_whole(folder, starter, name);
    } catch (const fs::filesystem_error& error) {
      throw InputError(fmt::format("cannot write {}: {}", folder.string(), error.code().message()));
    }
    fmt::print(
        "Your policy is {0}/policies/{1}/{2}.hpp. To check it and compare it with the baselines, in {0}:\n\n"
        "  cmake -B build\n  cmake --build build --target study\n",
        folder.string(), starter.folder, stem_of(name));
  }

 private:
  void refuse_if_taken(const Starter& starter, const std::string& name) const {
    const auto lists = [&](const auto& entries) {
      return std::ranges::any_of(entries, [&](const auto& entry) { return entry.name == name; });
    };
    const bool taken = starter.folder == "scheduler"    ? lists(policies_->schedulers())
                       : starter.folder == "cache"      ? lists(policies_->caches())
                       : starter.folder == "router"     ? lists(policies_->routers())
                       : starter.folder == "autoscaler" ? name == "none" || lists(policies_->autoscalers())
                       : starter.folder == "drafter"    ? name == "none" || lists(policies_->drafters())
                                                        : lists(policies_->quants());
    if (taken) throw InputError(fmt::format("there is a policy called {} already; choose another name", name));
  }

  /// The project appears whole or not at all, and never over anything.
  static void make_whole(const fs::path& folder, const Starter& starter, const std::string& name) {
    if (fs::exists(folder)) throw InputError(fmt::format("{} exists already; nothing was written", folder.string()));
    const fs::path draft = fmt::format("{}.{}.part", folder.string(), getpid());
    try {
      write_project(draft, starter, name);
      fs::rename(draft, folder);
    } catch (...) {
      std::error_code ignored;
      fs::remove_all(draft, ignored);
      throw;
    }
  }

  const Catalogue* policies_;
  std::string kind_;
  std::string name_;
  std::string folder_;
};

}  // namespace

std::unique_ptr<Command> new_command(const Catalogue& policies) { return std::make_unique<New>(policies); }

}  // namespace serve::detail
