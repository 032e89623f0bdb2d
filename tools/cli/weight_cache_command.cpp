#include <chrono>
#include <ctime>

#include <fmt/chrono.h>

#include <serve/core/error.hpp>

#include "src/loader/weight_cache.hpp"
#include "src/support/words.hpp"
#include "tools/cli/command.hpp"

namespace serve::detail {
namespace {

class ShowWeightCache final : public Command {
 public:
  void declare(Flags& flags) override { flags.toggle("clear", clear_, "remove all the encoded weights"); }

  void run() override {
    const WeightCache cache = WeightCache::from_environment();
    if (clear_) cache.shrink_to(0);
    const std::vector<WeightCache::Entry> entries = cache.entries();
    if (clear_ && !entries.empty()) throw Error(entries.front().path.string() + ": cannot be removed");
    Bytes total = 0;
    for (const WeightCache::Entry& entry : entries) {
      total += entry.bytes;
    }
    const std::string limit = cache.limit == 0 ? "the cache is off" : "the limit is " + format_size(cache.limit);
    fmt::print("{} holds {}; {} (SERVE_WEIGHT_CACHE_SIZE)\n", cache.folder.string(), format_size(total), limit);
    for (const WeightCache::Entry& entry : entries) {
      const auto used = std::chrono::system_clock::to_time_t(std::chrono::file_clock::to_sys(entry.last_used));
      std::tm local{};
      localtime_r(&used, &local);
      fmt::print("  {:.12}  {:%Y-%m-%d %H:%M}  {:>10}  {}\n", entry.path.filename().string(), local,
                 format_size(entry.bytes), entry.description);
    }
  }

 private:
  bool clear_ = false;
};

}  // namespace

std::unique_ptr<Command> weight_cache_command(const Catalogue& /*policies*/) {
  return std::make_unique<ShowWeightCache>();
}

}  // namespace serve::detail
