#pragma once
// All that a scheduler can see and do. It is the same class on every back end.

#include <algorithm>
#include <compare>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>

#include <serve/core/request.hpp>
#include <serve/policy/prefix.hpp>
#include <serve/policy/requests.hpp>
#include <serve/policy/tiers.hpp>

namespace serve {
namespace detail {
class Planner;
}

/// An amount of the pool. KV pages and state slots come from one budget, so amounts add up and compare, and what fits
/// by this count always fits.
struct Memory {
  Bytes bytes = 0;

  auto operator<=>(const Memory&) const = default;
  Memory& operator+=(Memory other) { return *this = *this + other; }
  Memory& operator-=(Memory other) { return *this = *this - other; }
  friend Memory operator+(Memory a, Memory b) { return {a.bytes + b.bytes}; }
  friend Memory operator-(Memory a, Memory b) { return {a.bytes - b.bytes}; }
  friend Memory operator*(Memory a, double factor) { return {static_cast<Bytes>(a.bytes * factor)}; }
  /// As in `step.available() / step.page()`.
  friend double operator/(Memory a, Memory b) { return static_cast<double>(a.bytes) / static_cast<double>(b.bytes); }
};

/// What Step::run gave, or why it gave nothing.
struct Grant {
  Tokens tokens = 0;
  Obstacle obstacle = Obstacle::none;
  Tokens drafts = 0;  ///< How many of the tokens are draft tokens.
  /// Under asynchronous scheduling, the step in flight yields the last token within its limit. It needs nothing more,
  /// but keeps its place and its memory until the next plan.
  bool ends = false;
  /// What it reuses is on its way from a lower tier. It gets no tokens yet, and need not hold up those behind it.
  bool loads = false;

  explicit operator bool() const { return tokens > 0 || ends || loads; }
};

class Step {
 public:
  explicit Step(detail::Planner& planner) : planner_(&planner) {}

  Time now() const;
  /// Rises with each call of `schedule`, so that a block can keep what it has worked out for the rest of one.
  std::int64_t number() const;

  // ---- Who is there

  /// The preempted, latest first, and then the others by arrival.
  Requests waiting() const;
  /// The waiting by rising `key`, and by arrival among equals. A key is a number, an id, a Time or a Duration, or a
  /// tuple of up to three. It is computed once each time that a request joins the queue, which keeps a queue of a
  /// million cheap; for a key that changes while a request waits, use Requests::sorted_by.
  ///
  /// A lambda with other captures is another key. A std::function, or a lambda that owns memory, cannot be told from
  /// another of its type, and so is sorted afresh at every call unless it is given a name.
  template <class Key>
  Requests waiting_by(const Key& key) {
    if constexpr (std::is_trivially_copy_constructible_v<std::decay_t<Key>>) {
      return waiting_by(key, detail::bytes_of_key<std::decay_t<Key>>(key));
    } else {
      return waiting().sorted_by(key);
    }
  }
  /// The same, where keys of one type and one `name` are the same key.
  template <class Key>
  Requests waiting_by(const Key& key, std::string_view name) {
    return indexed(typeid(Key), name,
                   [&](const Request& request) { return detail::rank_of(std::invoke(key, request)); });
  }

  /// Has a waiting request's keys computed again. It drops out of the walks made so far, and is in the next ones;
  /// in waiting(), one that was preempted then counts as the latest to have been.
  void rekey(const Request& request);
  /// In order of admission. One that gets no grant in this step is paused, and keeps its memory.
  Requests resident() const;
  /// resident().back(), without the walk. Throws PolicyError if nobody is running.
  const Request& newest_resident() const;
  /// Whoever has been run, preempted or rejected so far in this step, in order. Nobody else's memory has changed.
  std::span<const Request* const> changed() const;
  std::int64_t waiting_count() const;
  std::int64_t resident_count() const;

  // ---- What is left

  Tokens token_budget() const;  ///< `max_num_batched_tokens`
  Tokens tokens_left() const;
  Tokens prefill_tokens() const;    ///< Granted in this step to requests that are not decoding.
  std::int64_t seats_left() const;  ///< Of `max_num_seqs`.
  bool has_preempted() const;       ///< In this step.
  Tokens max_model_len() const;
  bool chunks_prompts() const;  ///< `enable_chunked_prefill`
  Tokens block_size() const;
  Tokens draft_tokens() const;  ///< The most draft tokens of one request in a step; 0 without a drafter.

  Memory capacity() const;
  Memory available() const;  ///< Free, or cached and evictable.
  Memory page() const;       ///< What `block_size` tokens take.
  Memory slot() const;       ///< What a sequence's recurrent state takes; nothing in a plain-attention model.
  /// The most by which available() would fall while `request` came to have computed `total` tokens. It counts the
  /// codecs' sizes, the state slot, KV eviction, what the request holds already and what it would share.
  Memory need(const Request& request, Tokens total) const;
  /// The most that `request` takes on its way from no tokens to `total`, if it shares nothing. Unlike need(), it holds
  /// whatever happens to the cache.
  Memory need_alone(const Request& request, Tokens total) const;
  /// What a running request's pages and state take now, shared pages too.
  Memory held_by(const Request& request) const;
  /// Whether KV eviction will compact it, if it runs to its limit. Its memory then does not go by its length.
  bool may_be_compacted(const Request& request) const;
  /// What of a waiting request is cached; for a running request, what it has computed. It has no side effects.
  Match probe(const Request& request) const;
  bool reuses_prefixes() const;  ///< Whether the cache policy keeps any.
  /// Equal for requests that could share their first `length` tokens. It needs reuses_prefixes().
  std::uint64_t prefix_hash(const Request& request, Tokens length) const;

  Tiers tiers() const;  ///< The host's memory and the disk, and the links to them.

  // ---- What would be

  /// The work that run(request, at_most) would add if budget and memory allowed. Like a grant, it ends at the next
  /// checkpoint or compaction.
  Work work(const Request& request, Tokens at_most = all_tokens) const;
  /// The same without that cut, and so by default all that lies before the request's next token.
  Work uncut_work(const Request& request, Tokens at_most = all_tokens) const;
  /// The time of the batch so far and `extra`, from the device profile.
  Duration estimate(std::span<const Work> extra = {}) const;
  Duration estimate(const Work& extra) const { return estimate({&extra, 1}); }
  /// The time of a step that holds nothing but `work`.
  Duration estimate_alone(const Work& work) const;
  /// How long it would take to copy out what the host lacks of a running request, and all of it back. `forever` if it
  /// cannot be swapped out.
  Duration swap_cost(const Request& request) const;
  /// How long it would take to compute all of a running request again, in a step of its own.
  Duration recompute_cost(const Request& request) const;
  /// How many tokens the request will generate in all. Only for a policy with `static constexpr bool oracle = true`.
  Tokens output_length(const Request& request) const;

  // ---- Decisions

  /// Grants up to `at_most` tokens, and admits the request if it is waiting. It never preempts. A grant is cut to the
  /// token budget and at the next checkpoint or compaction; memory is all or nothing. A request gets one grant a step.
  /// One that decodes also gets its draft tokens, as far as there is memory, and budget beyond a token for each other
  /// running request.
  Grant run(const Request& request, Tokens at_most = all_tokens);
  /// The most draft tokens that later grants of this step verify: for every request, or for one, whatever the others'
  /// limit.
  void limit_drafts(Tokens most);
  void limit_drafts(const Request& request, Tokens most);
  /// Frees a running request's memory and takes back its grant. It waits again, and will recompute what it had,
  /// unless the preemption mode is `swap`.
  void preempt(const Request& request);
  /// The same, but its pages and state are kept on the host, and come back when it is admitted again. False if there
  /// is no room there: it is then preempted to recompute.
  bool swap_out(const Request& request);
  /// For the rest of this step, in place of `--preemption-mode`.
  void set_preemption_mode(PreemptionMode mode);
  /// Ends a request as refused.
  void reject(const Request& request, std::string reason);
  /// When the request finishes, what it leaves in the prefix cache stays there until `until`, or until a later request
  /// reuses it. Pinned memory is not available, but the pin gives way if a running request cannot grow or nothing else
  /// can run. Without a prefix cache it is a PolicyError. Finishing::hold does the same when that time has come.
  void pin(const Request& request, Time until);
  /// The only lawful way to leave a step empty while there is work. An arrival wakes the scheduler sooner.
  void wake_at(Time time);
  /// Says why the waiting stay out, when the scheduler's own test stops them. It only serves the metrics.
  void blame(Obstacle obstacle);

  // ---- Shorthands, written with the above

  /// Runs a running request, and preempts `victim(step)` for as long as memory is in the way. If that is the request
  /// itself, there is no grant.
  template <class Victim>
  Grant run_or_preempt(const Request& request, Tokens at_most, Victim&& victim) {
    at_most = std::min(at_most, tokens_left());  // A victim's refund does not make the request ask for more.
    Grant grant = run(request, at_most);
    while (grant.obstacle == Obstacle::memory && request.stage == Stage::resident) {
      preempt(victim(*this));
      if (request.stage == Stage::resident) grant = run(request, at_most);
    }
    return grant;
  }

  /// Runs every running request that has no grant yet, in order of admission, until one gets nothing.
  template <class Victim>
  void continue_residents(Victim&& victim) {
    for (const Request& request : resident()) {
      if (request.granted == 0 && !run_or_preempt(request, all_tokens, victim)) break;
    }
  }
  /// The same, with the newest running request as the victim.
  void continue_residents();

 private:
  Requests indexed(const std::type_info& type, std::string_view identity,
                   const std::function<detail::Rank(const Request&)>& rank) const;

  detail::Planner* planner_;
};

}  // namespace serve
