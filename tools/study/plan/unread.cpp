#include "tools/study/plan/unread.hpp"

#include <map>
#include <set>

#include "src/catalogue/wired_policies.hpp"
#include "src/results/settings.hpp"
#include "tools/study/plan/plan.hpp"

namespace serve::detail::studies {
namespace {

class Readers {
 public:
  explicit Readers(const Catalogue& policies) : policies_(policies) {}

  void add(const Settings& settings) {
    std::map<std::string, std::string> unread = unread_settings(settings);
    if (settings.contains("length-hints") &&
        !WiredPolicies(policies_, bench_settings(settings).engine.policies).wiring.reads_length_hints()) {
      unread["length-hints"] = unread_length_hints;
    }
    for (const auto& [key, setting] : settings) {
      if (!unread.contains(key)) {
        read_.insert(key);
      } else if (!has_value({}, setting)) {
        unread_.try_emplace(key, setting.origin, unread.at(key));
      }
    }
  }

  void refuse_unread() const {
    for (const auto& [key, fault] : unread_) {
      if (!read_.contains(key)) fault.first.refuse("no run reads this: " + fault.second);
    }
  }

 private:
  const Catalogue& policies_;
  std::set<std::string> read_;
  std::map<std::string, std::pair<Origin, std::string>> unread_;
};

}  // namespace

void refuse_unread_settings(const Manifest& manifest, const Settings& overrides, const Catalogue& policies) {
  Readers readers(policies);
  for (const Part& part : manifest.parts) {
    try {
      for (Point& point : make_plan(part, overrides).points) {
        if (const auto& search = part.capacity) {
          point.settings[search->vary] = {search->vary, {to_text(search->from)}, part.origin};
        }
        readers.add(point.settings);
      }
    } catch (const InputError&) {
      return;  // A part that was not chosen cannot be planned, so nobody knows what it would read.
    }
  }
  readers.refuse_unread();
}

}  // namespace serve::detail::studies
