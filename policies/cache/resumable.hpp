#pragma once
#include <cmath>
#include <map>
#include <string>

#include <serve/core/random.hpp>
#include <serve/policy/blocks/resume_value.hpp>

namespace serve {

/// Our own policy for hybrids over tiers: it saves, keeps and moves down only what a later turn could resume from.
/// A hybrid resumes at a saved state whose pages are all at hand. So the pages past a turn's last state go first, in
/// every tier, and so do the states that their agent has left behind. Then the host gives up what the device has too,
/// so that their sizes add up. The rest goes by age, to which is added the usual pause after the tool that its turn
/// called. With `queue`, what a waiting turn is to resume from goes last of all.
class Resumable {
 public:
  using Events = Listen<Arrived, Admitted, Finishing, Finished, PrefixInserted, PrefixReleased>;

  auto parts() { return std::tie(on_device_, on_host_, on_disk_); }
  void declare(Parameters& p) {
    p.add("states", states_, "how many of an agent's latest states are kept").at_least(1);
    p.add("gap", gap_, "tokens that a state at a branch point has to save").at_least(1);
    p.add("patience", patience_, "weight of a tool's usual pause beside a node's age").at_least(0);
    p.add("queue", minds_queue_, "whether what the queue waits for goes last");
    p.add("copies", copies_, {"none", "disk", "all"}, "which tiers keep what a faster one has too");
  }
  void start(Setup& setup) {
    values_ = &setup.shared<ResumeValues>();
    values_->keeps_copies = {{false, copies_ == Copies::all, copies_ != Copies::none}};
    setup_ = &setup;
  }

  void place(Placement& placement) const {
    placement.save_at(last_state(placement.request()));
    const Match& match = placement.match();
    if (match.known_path - match.tokens >= gap_) placement.save_at(match.known_path);
  }

  /// What is evicted moves down. At a turn's end it is written ahead where that displaces nothing of use, which spares
  /// a later step the wait.
  void offload(Offload& offload) const {
    const Prefix& node = offload.node();
    const ResumeValues::Note note = (*values_)[node];
    if (offload.occasion() == Offload::Occasion::evicted) {
      if (node.has_state ? note.is_superseded : note.is_past_last_state) return;
      for (const Tier tier : lower_tiers) {
        if (tier > offload.tier() && is_worth_room(offload, tier, values_->worth(note)) && offload.copy_to(tier))
          return;
      }
    } else if (offload.occasion() == Offload::Occasion::finished && node.start < last_usable(*offload.request())) {
      for (const Tier tier : lower_tiers) {
        const Key worth = values_->keeps_copies[tier] ? Key{Use::resumable, never} : Key{Use::none, never};
        if (!is_worth_room(offload, tier, worth)) continue;
        node.end() >= last_usable(*offload.request()) ? offload.copy_to(tier) : offload.copy_pages_to(tier);
      }
    }
  }

  Fetch fetch(const Hit& hit, const Tiers& tiers) const {
    const Duration recomputing = tiers.compute_time(hit.tokens[Tier::host], hit.tokens[Tier::disk]);
    return {.from = hit.load_time[Tier::disk] - hit.load_time[Tier::host] <= recomputing ? Tier::disk : Tier::host};
  }

  void on(const Arrived& event) {
    const auto paused = paused_.find(agent_of(event.request));
    if (paused == paused_.end()) return;
    paused->second.pause->add(event.request.arrival - paused->second.since);
    if (minds_queue_) values_->queued[paused->second.turn] = event.request.arrival;
  }

  void on(const Admitted& event) { end_pause(event.request); }
  void on(const Finished& event) {
    if (event.ending == Ending::cancelled || event.ending == Ending::refused) end_pause(event.request);
  }

  void on(const Finishing& event) {
    if (agent_of(event.request) == 0) return;
    end_pause(event.request);
    if (paused_.size() == most_paused) paused_.erase(paused_.begin());
    paused_[agent_of(event.request)] = {event.request.id, &pauses_[std::string(event.tool)], event.now};
  }

  void on(const PrefixInserted& event) const {
    if (event.request.stage == Stage::waiting) return;  // It is being loaded, and keeps its note.
    (*values_)[event.node] = {event.node.inserted, event.node.start >= last_usable(event.request)};
  }

  void on(const PrefixReleased& event) const {
    const std::uint64_t agent = agent_of(event.request);
    const auto paused = paused_.find(agent);
    const Duration usual_pause = paused != paused_.end() ? paused->second.pause->usual() : Duration{};
    const Time recency = event.node.last_used - patience_ * usual_pause;
    int later_states = 0;
    for (const Prefix* node = &event.node; node->parent != nullptr; node = node->parent) {
      ResumeValues::Note& note = (*values_)[*node];
      if (node->start >= last_usable(event.request)) continue;
      // What others build on is worth what the most promising of them makes it.
      note.recency = node->children > 1 ? std::max(note.recency, recency) : recency;
      note.is_past_last_state = false;
      note.used_by = event.request.id;
      if (node->end() == last_state(event.request)) note.saved_by = agent;
      if (agent != 0 && note.saved_by == agent) note.is_superseded = ++later_states > states_;
      values_->rank_everywhere(*node);
    }
  }

 private:
  using Key = ResumeValues::Key;
  using Use = ResumeValues::Use;

  static constexpr std::size_t most_paused = 1 << 20;  // Agents that never come back would otherwise pile up.

  enum class Copies { none, disk, all };

  /// Pauses have long tails, so it takes their geometric mean, over about the last hundred.
  struct Pause {
    double mean_log = 0;
    double count = 0;

    void add(Duration pause) {
      mean_log += (std::log1p(std::max(0.0, seconds(pause))) - mean_log) / std::min(++count, 100.0);
    }
    Duration usual() const { return Duration(std::expm1(mean_log)); }
  };

  struct Paused {
    RequestId turn;
    Pause* pause;
    Time since;
  };

  static std::uint64_t agent_of(const Request& request) {
    return request.conversation ? random_bits(*request.conversation, request.agent) : 0;
  }

  void end_pause(const Request& next_turn) {
    if (const auto paused = paused_.extract(agent_of(next_turn))) values_->queued.erase(paused.mapped().turn);
  }

  /// A hit has to leave one token to compute.
  Tokens last_state(const Request& request) const {
    return (request.prompt_length - 1) / setup_->block_size * setup_->block_size;
  }
  Tokens last_usable(const Request& request) const { return setup_->slot > 0 ? last_state(request) : all_tokens; }

  /// Whether a tier has room for the node, or else would evict what is worth less.
  bool is_worth_room(const Offload& offload, Tier tier, const Key& worth) const {
    const TierSizes& sizes = offload.sizes(tier);
    if (offload.used(tier) + offload.bytes_of(offload.node().length, tier) + sizes.saved_state <= sizes.capacity)
      return true;
    const Prefix* victim = values_->first(tier);
    return victim != nullptr && values_->key(*victim, tier) < worth;
  }

  int states_ = 1;
  Tokens gap_ = 4096;
  double patience_ = 4;
  bool minds_queue_ = false;
  Copies copies_ = Copies::disk;

  ByResumeValue on_device_;
  Host<ByResumeValue> on_host_;
  Disk<ByResumeValue> on_disk_;
  ResumeValues* values_ = nullptr;
  const Setup* setup_ = nullptr;
  std::map<std::string, Pause> pauses_;  ///< By tool.
  std::map<std::uint64_t, Paused> paused_;
};

}  // namespace serve
