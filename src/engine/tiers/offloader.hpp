#pragma once
// What the lower tiers do for one request: its work is offered to the tier policy, loaded back, or swapped out.

#include "src/engine/request_table.hpp"
#include "src/engine/tiers/hierarchy.hpp"

namespace serve::detail {

class Offloader {
 public:
  Offloader(const EngineConfig& config, Moment& moment, const Wiring& wiring, RequestTable& requests, Layout& pool,
            Hierarchy& hierarchy)
      : config_(config),
        moment_(moment),
        policy_(wiring.offloadings.empty() ? nullptr : &wiring.offloadings.front()),
        is_active_(!hierarchy.tiers().empty()),
        requests_(requests),
        pool_(pool),
        hierarchy_(hierarchy) {}

  /// Whether there is a lower tier. Without one, only probe() and the two of swapping may be called.
  bool is_active() const { return is_active_; }
  Hierarchy& hierarchy() const { return hierarchy_; }

  /// Ends the copies whose time has come, and lets the policy prefetch.
  void begin_plan();
  /// What a waiting request would be admitted on, as the policy chooses.
  Reuse probe(Sequence& waiting) const;

  /// Has the host take in what a request is to reuse, and sets the time at which it will have it.
  void stage(Sequence& waiting, const Reuse& match);
  /// Takes the pool's room for `total` tokens, which has to be available, and starts to fill it. False, with none
  /// taken, if the disk has lost something.
  bool load(Sequence& waiting, const Reuse& match, Tokens total);
  /// When the loads end that fill the device's part of a match.
  static Time ready_at(const Match& match);
  /// After any admission.
  void admitted(Sequence& resident, const Reuse& match);

  /// After a step that has computed some of a prompt.
  void computed(Sequence& resident);
  /// Before a resident lets go of its memory.
  void release(Sequence& resident, Offload::Occasion occasion);

  /// Keeps a resident's work on the host, before it lets go of its memory. False if there is no room.
  bool swap_out(Sequence& resident);
  Duration swap_cost(const Sequence& resident) const;
  /// Frees what the host keeps for a request, if anything.
  void drop_swap(Sequence& sequence);
  bool has_swapped_requests() const { return swapped_requests_ > 0; }

 private:
  friend class serve::Prefetch;  // Its public face.

  /// Brings the request's trail up to date.
  Hit hit(Sequence& waiting, Match& on_device) const;
  Sequence& waiting_sequence(const Request& request, std::string_view method) const;
  /// Its trail has to be up to date.
  void bring_to_host(Sequence& waiting, Tokens end, Transfer::Purpose purpose);
  /// Starts the copies of a load, and returns the end of the last.
  Time carry(Sequence& resident, const Cargo& cargo, Transfer::Purpose purpose, Time writable);
  void offer_path(Sequence& resident, Tokens from, Offload::Occasion occasion);
  /// Its whole pages that are both computed and in the tree.
  Tokens published(const Sequence& resident) const;
  SwapRecord plan_swap(const Sequence& resident) const;
  Transfer own_part(const Sequence& sequence, const SwapRecord& swap, Transfer::Purpose purpose) const;
  Time swap_in(Sequence& resident, Time writable);

  const EngineConfig& config_;
  Moment& moment_;
  const Wiring::Offloading* policy_;
  bool is_active_;
  RequestTable& requests_;
  Layout& pool_;
  Hierarchy& hierarchy_;
  std::int64_t swapped_requests_ = 0;
};

}  // namespace serve::detail
