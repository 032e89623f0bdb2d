#include "src/engine/kept_tokens.hpp"

#include <algorithm>

namespace serve::detail {

KeptTokens::KeptTokens(const RetentionPlan& plan)
    : plan_(&plan),
      positions_(plan.lanes()),
      frames_(plan.lanes()),
      tables_(plan.lanes()),
      dealt_(plan.frame_groups().size()) {}

PageTable KeptTokens::table(std::span<const PageId> pages, Tokens total) {
  const Tokens block_size = plan_->block_size();
  const Tokens fewest_dropped = std::ranges::min(tables_, {}, &LaneTable::dropped).dropped;
  if (even_) return {.pages = pages.first(ceil_div(total - fewest_dropped, block_size)), .dropped = fewest_dropped};

  const int heads = plan_->attention().kv_heads;
  std::int64_t pages_used = 0;
  for (std::size_t index = 0; index < dealt_.size(); ++index) {
    const std::vector<int>& layers = plan_->frame_groups()[index];
    const std::int64_t in_a_page = std::ssize(layers) * heads;
    const auto lane_number = [&](std::int64_t i) { return layers[i / heads] * heads + static_cast<int>(i % heads); };
    std::int64_t& dealt = dealt_[index];
    for (std::int64_t i = 0; i < in_a_page; ++i) {
      std::vector<Frame>& frames = frames_[lane_number(i)];
      LaneTable& lane = tables_[lane_number(i)];
      for (; std::ssize(frames) * block_size < total - lane.dropped; ++dealt) {
        frames.push_back({pages[dealt / in_a_page], lane_number(dealt % in_a_page)});
      }
      lane.frames = frames;
    }
    pages_used = std::max(pages_used, ceil_div(dealt, in_a_page));
  }
  return {pages.first(pages_used), tables_, fewest_dropped};
}

void KeptTokens::list_up_to(Tokens total) {
  for (std::vector<std::int32_t>& positions : positions_) {
    for (Tokens position = listed_; position < total; ++position) {
      positions.push_back(static_cast<std::int32_t>(position));
    }
  }
  listed_ = total;
}

KeptTokens KeptTokens::thinned(const Survivors& survivors) const {
  KeptTokens result(*plan_);
  result.listed_ = listed_;
  for (int lane = 0; lane < plan_->lanes(); ++lane) {
    result.positions_[lane] = picked(positions_[lane], survivors[lane]);
    result.tables_[lane].dropped = listed_ - std::ssize(survivors[lane]);
    result.even_ = result.even_ && survivors[lane].size() == survivors.front().size();
  }
  return result;
}

}  // namespace serve::detail
