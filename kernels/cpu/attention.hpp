#pragma once
// Paged attention. A job is all the queries that a few consecutive tokens put to one KV head, so each key and value is
// read once for them all.
//
// A KV head's tokens are cut, by their number alone, into tiles for a running softmax and into splits that start afresh
// and are merged in order. A job may run its splits on one thread or on many, and gets the same bits.
//
// The tokens of a job share the start of their KvWindow, so they all see a key in the same form. The window comes
// after the splits. A sparse query is a job by itself, and sees its chosen pages as if they were all.

#include <vector>

#include "kernels/cpu/kv_tiles.hpp"
#include "kernels/cpu/page_scorer.hpp"

namespace serve::detail {

class Attention {
 public:
  /// What ReferenceKernels::attend takes.
  struct Call {
    int layer;
    const std::vector<float>& norm;
    Rows angles;
    Rows queries;
    Rows output;
  };

  Attention(const InstructionSet& set, KernelContext& context);

  void store(int layer, const Pass& pass, const std::vector<float>& norm, const Rows& angles, const Rows& keys,
             const Rows& values);
  void attend(const Pass& pass, const Call& call);

 private:
  static constexpr int split_keys = 512;
  static constexpr int most_queries = 128;

  struct Job {
    VisibleTokens seen;  ///< By its last token.
    int row;             ///< Of the first token.
    int tokens;
    int first_partial = -1;  ///< Where its splits' results go, if they are tasks of their own.

    Tokens seen_by(int token) const { return seen.count - tokens + token + 1; }
    int splits() const { return static_cast<int>(ceil_div(seen.paged(), split_keys)); }
  };

  struct Task {
    int job;
    int split;  ///< Or -1 for all of them.
  };

  /// For each query of a job, the weighted sum of some values, not yet divided by its total.
  struct Partial {
    Rows sums;
    SoftmaxState* states;

    void clear() const;
    void merge(const Partial& later) const;
  };

  struct PartialBuffer {
    RowBuffer sums;
    Scratch<SoftmaxState> states;
  };

  struct alignas(cache_line) Workspace {
    KvTiles tiles;
    PageScorer scorer;
    RowBuffer query_buffer;
    const Job* job = nullptr;  ///< Whose queries the next has.
    KvTiles::Queries queries;
    PartialBuffer split;
    PartialBuffer whole;
    Scratch<int> valid_keys;
    Scratch<float> shrinks;
    Scratch<SoftmaxState> reported_states;
  };

  void normalise_and_rotate(const std::vector<float>& norm, const float* angles, float* head) const;
  void store_in_windows(int layer, const Pass& pass, const std::vector<float>& norm, const Rows& angles,
                        const Rows& keys, const Rows& values);
  int job_length(const Piece& piece, int token) const;
  void list_jobs(const Pass& pass, int layer);
  void choose_pages(const Call& call);
  void list_tasks(const Pass& pass);
  Partial take(PartialBuffer& buffer, int queries) const;
  Partial shared_partial(const Job& job, int split) const;
  void run(const Call& call, const Task& task, Workspace& workspace) const;
  void write_rotated_query(const Call& call, const Job& job, int query, float* output) const;
  const KvTiles::Queries& gather_queries(const Call& call, const Job& job, Workspace& workspace) const;
  void run_split(const Job& job, int split, const Partial& partial, Workspace& workspace) const;
  const float* to_weights(const Job& job, Tokens first, const Rows& scores, SoftmaxState* states,
                          Workspace& workspace) const;
  void run_tiles(const Job& job, Tokens first, Tokens end, const Partial& partial, Workspace& workspace) const;
  void finish(const Call& call, const Job& job, const Partial& whole, Workspace& workspace) const;
  void report(const Watch& watch, const Call& call, const Job& job, const Partial& whole, Workspace& workspace) const;

  const InstructionSet& set_;
  KernelContext& context_;
  const AttentionShape& shape_;
  int group_;        ///< Query heads for each KV head.
  int padded_size_;  ///< A head, in whole groups, and so in whole panels.
  std::vector<Workspace> workspaces_;
  std::vector<Job> jobs_;
  std::vector<Task> tasks_;
  std::vector<int> spread_jobs_;
  std::vector<int> sparse_jobs_;
  Scratch<float> page_scores_;
  Scratch<int> chosen_pages_;
  PartialBuffer shared_buffer_;
  Partial shared_{};
};

}  // namespace serve::detail
