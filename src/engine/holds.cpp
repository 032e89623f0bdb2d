#include "src/engine/holds.hpp"

#include <cmath>
#include <functional>

namespace serve {
namespace detail {

Hold Holds::add(const Sequence& resident, Time until, bool for_next_turn) {
  const std::int64_t id = ++made_;
  PrefixNode* node = pool_.pin(resident, {until, id}, std::bind_front(&Holds::on_end, this, id));
  if (node == nullptr) return {};
  records_[id] = {{resident.id, resident.conversation, resident.agent, HoldEnd::expired}, until, node};
  if (for_next_turn && resident.conversation) by_agent_[{*resident.conversation, resident.agent}] = id;
  return {*this, id};
}

void Holds::admitted(const Sequence& resident) {
  if (by_agent_.empty() || !resident.conversation) return;
  const auto found = by_agent_.find({*resident.conversation, resident.agent});
  if (found != by_agent_.end()) pool_.unpin({records_.at(found->second).until, found->second}, HoldEnd::resumed);
}

void Holds::on_end(std::int64_t id, HoldEnd why) {
  HoldEnded ending = records_.extract(id).mapped().ending;
  ending.why = why;
  const auto found = by_agent_.find({ending.conversation.value_or(0), ending.agent});
  if (found != by_agent_.end() && found->second == id) by_agent_.erase(found);
  if (listeners_.want<HoldEnded>()) ended_.push_back(ending);
}

void Holds::announce() {
  while (!ended_.empty()) {
    for (const HoldEnded& ending : std::exchange(ended_, {})) {
      listeners_.send(ending);
    }
  }
}

Holds::Record* Holds::find(std::int64_t id) {
  const auto found = records_.find(id);
  return found == records_.end() ? nullptr : &found->second;
}

}  // namespace detail

Hold Finishing::hold(Duration duration) const {
  holds->config_.require_prefix_cache("hold", holds->moment_);
  if (std::isnan(seconds(duration))) detail::break_rule("a policy", holds->moment_, "asked to hold for NaN seconds");
  return duration > Duration{} ? holds->add(*request.handle.sequence, now + duration, true) : Hold();
}

Tokens Hold::tokens() const {
  const auto* record = holds_ != nullptr ? holds_->find(id_) : nullptr;
  return record != nullptr ? record->node->end() : 0;
}

void Hold::extend_to(Time until) const {
  if (!*this) return;
  if (std::isnan(seconds(until))) detail::break_rule("a policy", holds_->moment_, "asked to hold until NaN");
  holds_->pool_.move_pin({std::exchange(holds_->find(id_)->until, until), id_}, until);
}

void Hold::release() const {
  if (*this) holds_->pool_.unpin({holds_->find(id_)->until, id_}, HoldEnd::released);
}

bool Hold::swap_out() const {
  if (!*this) return false;
  detail::PrefixNode& node = *holds_->find(id_)->node;
  const detail::CopyOrder order{
      .end = node.end(), .with_state = node.has_state, .purpose = Transfer::Purpose::swap_out};
  if (!holds_->hierarchy_.copy_path(node, 0, order)) return false;
  holds_->hierarchy_.links().traffic().swapped_out_tokens += node.end();
  release();
  return true;
}

}  // namespace serve
