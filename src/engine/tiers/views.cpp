// The methods of what a tier policy is shown.

#include <fmt/format.h>

#include "src/engine/tiers/offloader.hpp"

namespace serve {

Time Tiers::now() const { return hierarchy_->moment_.now; }
const TierSizes& Tiers::sizes(Tier tier) const { return hierarchy_->config_.info.tiers[tier]; }

Bytes Tiers::used(Tier tier) const {
  const TierUse use = hierarchy_->use(tier);
  return use.held + use.cached;
}

Bytes Tiers::bytes_of(Tokens tokens, Tier tier) const {
  return ceil_div(tokens, hierarchy_->config_.info.block_size) * sizes(tier).page;
}

bool Tiers::has_pages(const Prefix& node, Tier tier) const {
  const detail::PrefixNode* found = hierarchy_->pool_.tree().find(node.id);
  return found != nullptr && has(tier) && found->in(tier).length == found->text.size();
}

bool Tiers::has_state(const Prefix& node, Tier tier) const {
  const detail::PrefixNode* found = hierarchy_->pool_.tree().find(node.id);
  return found != nullptr && has(tier) && found->has_state_in(tier);
}

Duration Tiers::backlog(Route route) const { return hierarchy_->links_.backlog(route); }
Duration Tiers::copy_time(Tier from, Tier to, Bytes bytes) const { return hierarchy_->links_.time_of(from, to, bytes); }

Duration Tiers::compute_time(Tokens start, Tokens end) const {
  if (end <= start) return {};
  StepLoad load = hierarchy_->config_.no_load;
  load.add(start, end - start, true);
  return hierarchy_->config_.estimate(load, hierarchy_->config_.info.cache);
}

const Prefix& Offload::node() const { return node_->in(tier_); }

bool Offload::copy_to(Tier tier, Tokens end) {
  return tier > tier_ &&
         hierarchy_->copy(
             *node_,
             {.to = tier, .end = std::min(end, end_), .with_state = node_->has_state_in(tier_), .request = request_});
}

bool Offload::copy_pages_to(Tier tier) {
  return tier > tier_ && hierarchy_->copy(*node_, {.to = tier, .end = end_, .request = request_});
}

Requests Prefetch::waiting() const { return offloader_->requests_.waiting_in_order(); }

Hit Prefetch::hit(const Request& waiting) const {
  Match on_device;
  return offloader_->hit(offloader_->waiting_sequence(waiting, "hit"), on_device);
}

void Prefetch::to_host(const Request& waiting) {
  detail::Sequence& sequence = offloader_->waiting_sequence(waiting, "to_host");
  const Hit found = hit(waiting);
  if (found.tokens[Tier::disk] == found.tokens[Tier::host] || !has(Tier::host)) return;
  offloader_->bring_to_host(sequence, found.tokens[Tier::disk], Transfer::Purpose::prefetch);
}

void Prefetch::touch(const Request& waiting) {
  detail::Sequence& sequence = offloader_->waiting_sequence(waiting, "touch");
  const Hit found = hit(waiting);
  for (detail::LowerTier* lower : hierarchy_->tiers()) {
    lower->touch(detail::node_at(*sequence.trail.node, found.tokens[Tier::disk]));
  }
}

detail::Sequence& detail::Offloader::waiting_sequence(const Request& request, std::string_view method) const {
  Sequence* sequence = request.handle.sequence;
  if (sequence == nullptr || sequence->arrival_rank != request.arrival_rank || sequence->stage != Stage::waiting) {
    break_rule(policy_->policy, moment_,
               fmt::format("called {}() on request {}, which is not waiting", method, number(request.id)));
  }
  return *sequence;
}

}  // namespace serve
