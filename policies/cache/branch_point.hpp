#pragma once
#include <serve/policy/cache.hpp>

namespace serve {

/// Saves the recurrent state where a prompt leaves the cached path, so a shared prefix first hits on its third use.
/// Pan et al., "Marconi: Prefix Caching for the Era of Hybrid LLMs", MLSys 2025.
struct BranchPoint {
  void place(Placement& placement) const { placement.save_at(placement.match().known_path); }
};

}  // namespace serve
