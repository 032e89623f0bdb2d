#pragma once
// The keys of a profile's file. One table serves reading, writing and listing.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <serve/sim/profile.hpp>

#include "src/support/toml.hpp"

namespace serve::detail {

/// A setting, bound to one profile's member.
struct ProfileKey {
  std::string section;  ///< Empty at the top of the file.
  std::string name;
  std::string comment;
  std::function<void(const toml::node&, const std::string& path)> read;
  std::function<std::optional<std::string>()> value;  ///< Empty if unset.
  bool quoted = false;
  bool of_hardware = false;

  std::string path() const { return section.empty() ? name : section + "." + name; }
};

/// In the order of a file. The profile must outlive them.
std::vector<ProfileKey> profile_keys(DeviceProfile& profile);

}  // namespace serve::detail
