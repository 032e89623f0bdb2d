#pragma once
// The holds and pins on what finished requests have left in the prefix cache.

#include <map>
#include <vector>

#include "src/engine/sequence.hpp"
#include "src/engine/tiers/hierarchy.hpp"

namespace serve::detail {

class Holds {
 public:
  Holds(const EngineConfig& config, const Moment& moment, const Listeners& listeners, Layout& pool,
        Hierarchy& hierarchy)
      : config_(config), moment_(moment), listeners_(listeners), pool_(pool), hierarchy_(hierarchy) {}

  /// For a resident that is about to be released. With `for_next_turn`, its agent's next admission ends it too.
  Hold add(const Sequence& resident, Time until, bool for_next_turn);
  void admitted(const Sequence& resident);
  /// Tells the policies of those that have ended. The pool ends them in the middle of its own work.
  void announce();

 private:
  friend class serve::Hold;  // Its public face.
  friend struct serve::Finishing;

  using Agent = std::pair<std::int64_t, int>;

  struct Record {
    HoldEnded ending;
    Time until;
    PrefixNode* node = nullptr;
  };

  Record* find(std::int64_t id);
  void on_end(std::int64_t id, HoldEnd why);

  const EngineConfig& config_;
  const Moment& moment_;
  const Listeners& listeners_;
  Layout& pool_;
  Hierarchy& hierarchy_;
  std::map<std::int64_t, Record> records_;
  std::map<Agent, std::int64_t> by_agent_;
  std::vector<HoldEnded> ended_;
  std::int64_t made_ = 0;
};

}  // namespace serve::detail
