#pragma once
// One step, as the kernels read it. Nothing that changes from step to step is a kernel's argument, so one graph serves
// every step of its size: a kernel looks its work up here, and a block that finds none leaves.

#include <cstddef>

#include <serve/core/types.hpp>

#include "kernels/cuda/views.hpp"

namespace serve::detail::gpu {

/// Under a KvWindow, where a sequence's latest tokens are: in rows of the step, and before those in its slot's rings.
struct RecentTokens {
  std::byte* rings;
  int first_row;
  int first_position;  ///< Of that row.
  int end_position;
};

/// The pages of all of a sequence's KV heads, or of one.
struct KeyTable {
  int first_page;  ///< In StepTables::pages.
  int dropped;     ///< As in PageTable.
};

/// A sequence's tables in StepTables::key_tables. That of a KV head is `first + layer_head * stride`.
struct KeyTables {
  int first;
  int stride;
};

/// Where a row's key and value go.
struct RowPlace {
  int position;
  KeyTables tables;
  RecentTokens recent;
};

/// Some consecutive rows of one sequence, and a range of its keys. Where KV heads differ, the range may end beyond a
/// head's last.
struct AttentionTask {
  int first_row;
  int rows;
  int position;  ///< Of the first row.
  int first_key;
  int end_key;
  KeyTables tables;
  int first_part;    ///< The first row's place among the partial results; -1 if the range is all of the keys.
  int first_recent;  ///< The first key that all of the rows take from their KvWindow, and not from a page.
  RecentTokens recent;
};

/// A task over all of its rows' keys, whose weights a Watch asks for.
struct WeighingTask {
  AttentionTask task;
  unsigned long long* sums;  ///< By KV head and key.
  int head_stride;
};

/// A row whose keys were split among tasks.
struct SplitRow {
  int row;
  int first_part;
  int parts;
  int part_stride;
};

/// A row whose query reads sparsely.
struct SparseRow {
  int row;
  int first_page;    ///< Of its sequence, in StepTables::pages.
  int scored_pages;  ///< Those before its own.
  int first_chosen;  ///< Likewise, of the room that each sparse layer fills anew with a budget's worth for each KV
                     ///< head.
  std::int64_t first_score;
};

/// The rows of one sequence, and its recurrent state.
struct StateRun {
  std::byte* state;
  int first_row;
  int rows;
  int position;     ///< Of the first row.
  int first_chunk;  ///< In StepTables::chunks, if the run goes chunk by chunk.
  bool fresh;       ///< The state counts as zero, whatever it holds.
  bool tentative;   ///< The state is left as it was, since some of the rows are draft tokens.
};

struct Chunk {
  int run;    ///< In StepTables::chunked_runs.
  int first;  ///< Its first token, counted within the run.
};

/// How to choose a token; Sampling has the meanings.
struct Draw {
  double unit;  ///< The request's random number, in [0, 1).
  float temperature;
  int top_k;
  float top_p;
  float min_p;
  float presence_penalty;
  float repetition_penalty;
  /// In StepTables::penalised, where the stop tokens come first, then the prompt's and then the output's.
  int first_penalised;
  int stop_tokens;
  int prompt_tokens;
  int output_tokens;
  bool may_stop;
};

struct StepTables {
  List<TokenId> tokens;  ///< By row.
  List<RowPlace> places;
  List<KeyTable> key_tables;
  /// Offsets into the arena. For a KV head that has another's frame, it is where a page would be that had it as its
  /// own.
  List<Bytes> pages;
  List<AttentionTask> attention_tasks;
  List<WeighingTask> weighing_tasks;
  List<SplitRow> split_rows;
  List<StateRun> stepwise_runs;  ///< Those that go token by token.
  List<StateRun> chunked_runs;
  List<Chunk> chunks;
  List<int> logit_rows;
  List<Draw> draws;  ///< By logit row.
  List<TokenId> penalised;
  List<int>
      logged_rows;  ///< Those of tentative runs, whose projections are kept until the draft tokens have been judged.
  // For the MTP head.
  List<int> slots;  ///< By segment, as is the next.
  List<int> last_rows;
  List<int> sources;  ///< By row; MtpHead::advance has the meaning.
  // For the layers that read sparsely, which have tasks of their own.
  List<AttentionTask> sparse_tasks;
  List<SplitRow> sparse_split_rows;
  List<SparseRow> sparse_rows;
  List<Bytes> filled_pages;
  float* page_scores;

  SERVE_HOST_DEVICE float* scores_of(const SparseRow& row, int head) const {
    return page_scores + row.first_score + std::int64_t{head} * row.scored_pages;
  }
};

/// How many blocks the kernels get: the sizes of the lists, or for a graph the most that they can be.
/// Those of attention cover both its dense lists and its sparse ones.
struct StepSizes {
  int rows = 0;
  int attention_tasks = 0;
  int split_rows = 0;
  int stepwise_runs = 0;
  int chunked_runs = 0;
  int chunks = 0;
  int logit_rows = 0;
  int weighing_tasks = 0;
  int logged_rows = 0;
  int segments = 0;
  int sparse_rows = 0;
  int filled_pages = 0;
};

}  // namespace serve::detail::gpu
