#pragma once
// The prefix cache as policies see it: a tree of token runs, with no token and no page in sight.

#include <cstdint>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

enum class PrefixId : std::int32_t {};

/// A hash of a whole page of tokens, of all before it and of the salt. It names the page whether it is cached or not.
/// Only policies use it, so a collision can mislead an eviction, but never serve a wrong page.
enum class PageKey : std::uint64_t {};

/// A node of the prefix tree: whole pages that follow those of its parent, and perhaps the recurrent state at its end.
/// An eviction order sees it as its own tier has it: `length` and `keys` are of the pages that are there, which are the
/// node's first, and `children` counts those that have pages there.
struct Prefix {
  PrefixId id{};
  const Prefix* parent = nullptr;  ///< Null for the root, which is empty.
  int children = 0;
  Tokens start = 0;
  Tokens length = 0;
  bool has_state = false;
  int holders = 0;        ///< Running requests and pins that need its pages.
  int state_holders = 0;  ///< Those that need its state.
  std::int64_t hits = 0;  ///< Admissions that reused it.
  Time inserted;
  Time last_used;
  /// Orders uses that the clock cannot tell apart. A use counts only for the deepest node that it reaches: pages go
  /// from the leaves inwards in any case, and this way an inner node's state ages when nobody resumes from it.
  std::uint64_t last_use = 0;
  std::vector<PageKey> keys;  ///< One for each of its pages.

  Tokens end() const { return start + length; }
  bool pages_evictable() const { return length > 0 && parent != nullptr && children == 0 && holders == 0; }
  bool state_evictable() const { return has_state && state_holders == 0; }
  bool evictable() const { return pages_evictable() || state_evictable(); }
};

/// How much of a request is in the prefix cache. At least one of its tokens is always left to compute.
struct Match {
  Tokens tokens = 0;  ///< What admission would reuse. With recurrent layers, it ends at a saved state.
  /// How far its keys and values are cached. If that is beyond `tokens`, it is where the request leaves a known path.
  Tokens known_path = 0;
  const Prefix* node = nullptr;  ///< In which those of them that are on the device end; good until the next grant.
  Tokens to_load = 0;            ///< How many of `tokens`, at their end, have to come from a lower tier.

  Tokens on_device() const { return tokens - to_load; }
};

}  // namespace serve
