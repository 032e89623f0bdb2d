#include "src/memory/eviction.hpp"

#include <fmt/format.h>

#include "src/memory/vectors.hpp"

namespace serve::detail {

Victim choose_victim(const Wiring::Hook<Eviction(const Shortage&)>& order, Bytes shortage, PrefixTree& tree, Tier tier,
                     Bytes page, Moment& moment) {
  using Kind = Eviction::Kind;
  const Eviction eviction = timed(moment.cache_time, [&] { return order.call({shortage, moment.now}); });
  const auto refuse = [&](std::string_view rule) {
    return fmt::format("chose to evict node {}, {}", number(eviction.node()), rule);
  };
  PrefixNode* node = tree.find(eviction.node());
  if (node == nullptr || node->in(tier).length == 0) {
    break_rule(order.policy, moment, refuse("which is not in the prefix tree"));
  }
  const Prefix& view = node->in(tier);
  if (eviction.kind() == Kind::state || (eviction.kind() == Kind::enough && view.state_evictable())) {
    if (!view.state_evictable()) break_rule(order.policy, moment, refuse("whose state is absent or in use"));
    return {*node, 0};
  }
  if (!view.pages_evictable()) break_rule(order.policy, moment, refuse("which is in use or is not a leaf"));
  std::int64_t pages = std::ssize(view.keys);
  if (eviction.kind() == Kind::tail) pages = std::min(pages, ceil_div(eviction.tokens(), view.length / pages));
  if (eviction.kind() == Kind::enough) pages = std::min(pages, ceil_div(shortage, page));
  if (pages <= 0) break_rule(order.policy, moment, refuse("but none of its tokens"));
  return {*node, pages};
}

void split_view(Prefix& upper, Prefix& lower, Tokens cut, Tokens block_size) {
  upper.length = std::min(cut, lower.length);
  upper.keys = take_front(lower.keys, upper.length / block_size);
  lower.start += cut;
  lower.length -= upper.length;
  upper.children = lower.length > 0 ? 1 : 0;
  upper.holders = lower.holders;
  upper.hits = lower.hits;
  upper.inserted = lower.inserted;
  upper.last_used = lower.last_used;
  upper.last_use = lower.last_use;
}

}  // namespace serve::detail
