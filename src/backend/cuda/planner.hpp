#pragma once
// Turns a batch into the tables that the kernels read.

#include <vector>

#include "kernels/cuda/step_tables.hpp"
#include "src/backend/cuda/pool.hpp"
#include "src/backend/cuda/watcher.hpp"

namespace serve::detail::gpu {

/// It keeps its buffers from step to step.
class Planner {
 public:
  /// If `batch_invariant`, no attention is split and no run is chunked, as both depend on how a step was made up.
  Planner(const ModelShape& shape, const CodecTable& codecs, bool batch_invariant);

  /// The pool and the watcher must have begun the step.
  void plan(const Batch& batch, const Pool& pool, const Watcher& watcher, std::span<const int> mtp_sources = {});
  /// After a plan with draft tokens: runs that take the tokens that stayed from the log into their states.
  void plan_commit(const Batch& batch, std::span<const int> sample_counts);

  StepSizes sizes() const;
  /// In rising order. The last covers every step of at most `rows` sequences that each feed one token.
  std::vector<StepSizes> decoding_sizes(int rows) const;

  /// Writes the tables to `staging`, with the pointers that they need once copied to `device`, and returns their size.
  /// Without `staging` it only returns the size.
  Bytes write(std::byte* staging, const std::byte* device, float* page_scores = nullptr) const;
  /// How many the step's sparse rows need room for on the device.
  std::int64_t page_scores() const { return page_scores_; }

 private:
  struct AttentionPlan {
    std::vector<AttentionTask> tasks;
    std::vector<SplitRow> split_rows;
  };

  void clear();
  KeyTables add_tables(const PageTable& table, int end, const Pool& pool);
  void add_attention(const RecentTokens& tokens, const KeyTables& tables, int dropped, AttentionPlan& plan) const;
  void add_sparse_reads(const RecentTokens& tokens, const KeyTables& tables, Tokens sparse_from);
  void split_attention(AttentionPlan& plan) const;
  void add_run(const Segment& segment, int first_row, const Pool& pool);
  void add_draws(const Segment& segment, int last_row);

  bool hybrid_;
  bool mtp_;
  std::optional<KvWindow> window_;
  bool chunks_prompts_;
  int wanted_tasks_;  ///< 0 if none is to be split.
  int task_rows_;
  int kv_heads_;
  int layer_heads_;
  std::optional<ReadBudget> budget_;

  std::vector<TokenId> tokens_;
  std::vector<RowPlace> places_;
  std::vector<KeyTable> key_tables_;
  std::vector<Bytes> pages_;
  AttentionPlan dense_;
  AttentionPlan sparse_;
  std::vector<SparseRow> sparse_rows_;
  std::vector<Bytes> filled_pages_;
  std::int64_t page_scores_ = 0;
  std::vector<WeighingTask> weighing_tasks_;
  std::vector<StateRun> stepwise_runs_;
  std::vector<StateRun> chunked_runs_;
  std::vector<Chunk> chunks_;
  std::vector<int> logit_rows_;
  std::vector<Draw> draws_;
  std::vector<TokenId> penalised_;
  std::vector<int> logged_rows_;
  std::vector<int> slots_;
  std::vector<int> last_rows_;
  std::vector<int> sources_;
};

}  // namespace serve::detail::gpu
