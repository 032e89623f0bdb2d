#include "src/engine/thinning.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

namespace serve::detail {

void Thinning::choose(const std::function<void(Selection&)>& select) {
  std::vector<Head> heads;
  for (int lane = 0; lane < plan.lanes(); ++lane) {
    std::vector<int>& all = survivors.emplace_back(heads.emplace_back(*this, lane).size());
    std::iota(all.begin(), all.end(), 0);
  }
  const int kv_heads = plan.attention().kv_heads;
  for (int layer = 0; layer < plan.layers(); ++layer) {
    if (excess(layer) <= 0) continue;
    Selection selection(*this, std::span(heads).subspan(layer * kv_heads, kv_heads));
    select(selection);
    if (excess(layer) <= 0) continue;
    break_rule(fmt::format("kept {} tokens more than its budget in attention layer {}", excess(layer), layer));
  }
}

Tokens Thinning::excess(int layer) const {
  const int kv_heads = plan.attention().kv_heads;
  Tokens sum = 0;
  for (const std::vector<int>& kept : std::span(survivors).subspan(layer * kv_heads, kv_heads)) {
    const Tokens over = std::ssize(kept) - std::min(plan.budget().of_layer(layer), sequence.computed);
    sum += plan.budget().heads_share ? over : std::max<Tokens>(over, 0);
  }
  return sum;
}

void Thinning::require_signal(bool declared, const char* name) const {
  if (!declared) break_rule(fmt::format("read the signal {}, which its `signals()` does not declare", name));
}

}  // namespace serve::detail
