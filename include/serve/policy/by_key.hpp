#pragma once

#include <functional>
#include <type_traits>

#include <serve/policy/blocks/node_order.hpp>
#include <serve/policy/cache.hpp>

namespace serve {

/// Makes an eviction order of one function or member of Prefix: the node with the lowest key goes first, and the least
/// recently used among equals. A key is computed again only when its node changes, so an eviction costs O(log n).
template <auto key>
class ByKey {
 public:
  using Events = Listen<PrefixChanged, PrefixEvicted>;

  Eviction evict(const Shortage& /*shortage*/) const { return Eviction::enough_of(*candidates_.first()); }

  void on(const PrefixChanged& event) {
    candidates_.update(event.node, [&] { return std::invoke(key, event.node); });
  }

  void on(const PrefixEvicted& event) { candidates_.erase(event.node); }

 private:
  NodeOrder<std::decay_t<std::invoke_result_t<decltype(key), const Prefix&>>> candidates_;
};

}  // namespace serve
