#pragma once
// Orders that look at the prefix cache, after SGLang (Zheng et al., NeurIPS 2024). What is cached changes while
// requests wait, so these sort the queue afresh at every step. Without prefix reuse they are order::BackOfQueue.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <list>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include <serve/policy/blocks/order.hpp>

namespace serve::order {

/// The longest cached prefix first. Without ageing, a stream of hits starves a request that has none.
struct LongestPrefix {
  double ageing = 0;
  std::int64_t longest_queue = 128;
  Tokens shared_start = 32;
  BackOfQueue plain;

  void declare(Parameters& p) {
    p.add("ageing", ageing, "cached tokens that a second of waiting is worth").at_least(0);
    p.add("longest-queue", longest_queue, "a longer queue is not sorted, but served in turn").at_least(0);
    p.add("shared-start", shared_start, "uncached requests that begin with this many equal tokens take turns; 0 is off")
        .at_least(0);
  }

  Requests queue(Step& step) {
    Requests in_turn = waiting_in(plain, step);
    if (!step.reuses_prefixes() || step.waiting_count() > longest_queue) return in_turn;
    std::set<std::uint64_t> starts;
    std::int64_t place = 0;
    return in_turn.sorted_by([&](const Request& request) {
      const Tokens cached = step.probe(request).tokens;
      // One that begins like an earlier one goes to the back, so that their common part is computed only once.
      const bool may_repeat = shared_start > 0 && cached <= shared_start && request.known() >= shared_start;
      const bool repeats = may_repeat && !starts.insert(step.prefix_hash(request, shared_start)).second;
      return std::tuple{repeats, ageing * seconds(request.arrival) - cached, place++};
    });
  }
};

/// Walks the prefix tree depth first, always into the subtree that most of the waiting would reuse. Those whose match
/// ends at a node come after those below it.
///
/// SGLang sorts its whole queue at every step, at a cost that grows with the square of the queue. This does so up to
/// 128 requests. A longer queue is sorted again once a share of it has come or gone, and newcomers wait for that. In
/// between, those whose prefix an admitted request has brought into the cache move to the front, as a sort would move
/// them.
struct DfsWeight {
  double turnover = 1.0 / 16;
  BackOfQueue plain;

  void declare(Parameters& p) {
    p.add("turnover", turnover, "share of a long queue that changes before dfs-weight sorts it again").between(0, 1);
  }

  /// As far as this step can reach.
  Requests queue(Step& step) {
    Requests in_turn = waiting_in(plain, step);
    if (!step.reuses_prefixes()) return in_turn;

    std::vector<std::uint64_t> computed;
    while (!order_.empty() && !order_.front().ticket.valid()) {
      computed.push_back(order_.front().continuation);
      gone_.splice(gone_.end(), order_, order_.begin());
    }
    const std::int64_t changed = std::ssize(gone_) + std::abs(step.waiting_count() - std::ssize(order_));
    const auto sorted = static_cast<double>(gone_.size() + order_.size());
    if (step.waiting_count() <= always_sorted || static_cast<double>(changed) >= turnover * sorted) {
      order_.clear();
      gone_.clear();
      alike_.clear();
      put_in_front(step, in_turn);
    } else {
      put_in_front(step, take_those_that_gained(step, computed));
    }

    Requests head;
    std::int64_t reach = std::min(step.seats_left(), step.tokens_left());
    for (auto entry = order_.begin(); entry != order_.end() && reach > 0; ++entry) {
      if (!entry->ticket.valid()) continue;
      head.push_back(*entry->ticket.request);
      --reach;
    }
    return head;
  }

 private:
  static constexpr std::int64_t always_sorted = 128;
  static constexpr Tokens lookahead = 16;

  /// From below the root: each node's negated weight and its id. It ends in a zero, which sorts after any child.
  using Path = std::vector<std::pair<std::int64_t, PrefixId>>;

  struct Entry {
    detail::Ticket ticket;
    Tokens matched = 0;              ///< When it was sorted.
    std::uint64_t continuation = 0;  ///< A hash of that match and the `lookahead` tokens after it.
  };

  /// Removes the waiting that have one of these continuations from the order, if their match has grown.
  Requests take_those_that_gained(Step& step, const std::vector<std::uint64_t>& continuations) {
    Requests gainers;
    for (const std::uint64_t continuation : continuations) {
      auto& entries = alike_[continuation];
      while (!entries.empty() && !entries.back()->ticket.valid()) {
        entries.pop_back();
      }
      if (entries.empty() || step.probe(*entries.back()->ticket.request).tokens <= entries.back()->matched) continue;
      for (const auto entry : std::exchange(entries, {})) {
        if (!entry->ticket.valid()) continue;
        gainers.push_back(*entry->ticket.request);
        order_.erase(entry);
      }
    }
    return gainers;
  }

  void put_in_front(Step& step, const Requests& in_turn) {
    std::vector<std::pair<const Request*, Match>> matches;
    std::map<PrefixId, std::int64_t> weights;
    for (const Request& request : in_turn) {
      matches.emplace_back(&request, step.probe(request));
      for (const Prefix* node = matches.back().second.node; node != nullptr; node = node->parent) {
        ++weights[node->id];
      }
    }

    std::vector<std::pair<Path, Entry>> paths;
    paths.reserve(matches.size());
    for (const auto& [request, match] : matches) {
      paths.emplace_back(path_to(match.node, weights), Entry{detail::Ticket::of(*request), match.tokens});
    }
    std::stable_sort(paths.begin(), paths.end(), [](const auto& a, const auto& b) { return a.first < b.first; });

    const auto old_front = order_.begin();
    for (const auto& sorted : paths) {
      const auto entry = order_.insert(old_front, sorted.second);
      if (step.waiting_count() <= always_sorted) continue;
      entry->continuation = step.prefix_hash(*entry->ticket.request, entry->matched + lookahead);
      alike_[entry->continuation].push_back(entry);
    }
  }

  static Path path_to(const Prefix* end, const std::map<PrefixId, std::int64_t>& weights) {
    Path path{{0, PrefixId{}}};
    for (const Prefix* node = end; node != nullptr && node->parent != nullptr; node = node->parent) {
      path.emplace_back(-weights.at(node->id), node->id);
    }
    std::reverse(path.begin(), path.end());
    return path;
  }

  std::list<Entry> order_;
  std::list<Entry> gone_;  ///< Those that have left the queue since the last whole sort, which `alike_` may still name.
  std::unordered_map<std::uint64_t, std::vector<std::list<Entry>::iterator>> alike_;  ///< By continuation.
};

}  // namespace serve::order
