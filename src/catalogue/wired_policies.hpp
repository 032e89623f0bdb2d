#pragma once

#include <serve/study/catalogue.hpp>

namespace serve::detail {

/// Policies by name with their hooks and parameters, to learn what they would do without making an engine.
/// Throws InputError at a name that the catalogue lacks.
struct WiredPolicies {
  WiredPolicies(const Catalogue& policies, const PolicyNames& names);
  WiredPolicies(const WiredPolicies&) = delete;  // The wiring points into the policies.
  WiredPolicies& operator=(const WiredPolicies&) = delete;

  AnyScheduler scheduler;
  AnyCache cache;
  AnyQuant quant;
  AnyDrafter drafter;
  Wiring wiring;
};

/// Whether the cache's parts leave prefix reuse to the default, by naming neither an order of eviction nor `none`.
/// If `--cache snapkv` turned it off, a comparison with the default would change two things.
bool leaves_reuse_open(const Catalogue& policies, const PolicyNames& names);

}  // namespace serve::detail
