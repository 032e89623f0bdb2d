// The keys of every file that the program reads or writes. keys/ has their meanings, which a test holds against the
// files.

#include <algorithm>

#include <fmt/format.h>

#include "src/sim/profile_keys.hpp"
#include "src/support/files.hpp"
#include "src/support/toml.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {

std::span<const EmbeddedFile> key_files();

namespace {

/// toml++ sorts them by name.
std::vector<std::pair<std::string, const toml::node*>> in_file_order(const toml::table& table) {
  std::vector<std::pair<std::string, const toml::node*>> members;
  for (const auto& [key, node] : table) {
    members.emplace_back(key.str(), &node);
  }
  std::ranges::sort(members, {}, [](const auto& member) { return member.second->source().begin.line; });
  return members;
}

void print_key(std::string_view key, std::string_view meaning) { fmt::print("  {}\n      {}\n", key, meaning); }

void print_profile_keys() {
  DeviceProfile profile;
  for (const bool of_hardware : {true, false}) {
    fmt::print("\n{}\n", of_hardware ? "Hardware" : "Runtime, which is all that --runtime takes from a file");
    for (const ProfileKey& key : profile_keys(profile)) {
      if (key.of_hardware == of_hardware) print_key(key.path(), key.comment);
    }
  }
}

class Keys final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("FORMAT", format_, "FORMAT", "such as result; without one, it lists them");
  }

  void run() override {
    std::vector<std::string> names;
    for (const EmbeddedFile& file : key_files()) {
      const std::string& name = names.emplace_back(std::filesystem::path(file.name).stem());
      const toml::table keys = parse_toml(file.text, name);
      if (format_.empty()) fmt::print("{:<14}{}\n", name, keys["title"].value_or(""));
      if (name == format_) return print(keys);
    }
    if (!format_.empty()) throw InputError(unknown_name("format", format_, names));
  }

 private:
  void print(const toml::table& keys) const {
    fmt::print("{}\n", keys["about"].value_or(""));
    if (format_ == "profile") print_profile_keys();
    for (const auto& [heading, section] : in_file_order(keys)) {
      if (!section->is_table()) continue;
      fmt::print("\n{}\n", heading);
      for (const auto& [key, meaning] : in_file_order(*section->as_table())) {
        print_key(key, meaning->value_or(""));
      }
    }
  }

  std::string format_;
};

}  // namespace

std::unique_ptr<Command> keys_command(const Catalogue& /*policies*/) { return std::make_unique<Keys>(); }

}  // namespace serve::detail
