#include "src/backend/cuda/planner.hpp"

#include <algorithm>
#include <cstring>

#include <serve/core/random.hpp>

#include "kernels/cuda/tuning.hpp"
#include "kernels/memory.hpp"
#include "src/backend/cuda/workspace.hpp"

namespace serve::detail::gpu {
namespace {

template <class T>
int size_of(const std::vector<T>& list) {
  return static_cast<int>(list.size());
}

}  // namespace

Planner::Planner(const ModelShape& shape, const CodecTable& codecs, bool batch_invariant)
    : hybrid_(shape.hybrid()),
      mtp_(shape.mtp),
      window_(codecs.kv_window()),
      chunks_prompts_(!batch_invariant && has_chunked_form(shape, codecs)),
      wanted_tasks_(batch_invariant ? 0 : wanted_attention_tasks(shape)),
      task_rows_(task_rows(shape)),
      kv_heads_(shape.attention().kv_heads),
      layer_heads_(static_cast<int>(shape.layer_heads())) {
  if (const SparseRead* sparse = codecs.sparse_read()) budget_ = sparse->budget;
}

void Planner::clear() {
  const auto clear_all = [](auto&... lists) { (lists.clear(), ...); };
  clear_all(tokens_, places_, key_tables_, pages_, dense_.tasks, dense_.split_rows, sparse_.tasks, sparse_.split_rows,
            sparse_rows_, filled_pages_, weighing_tasks_, stepwise_runs_, chunked_runs_, chunks_, logit_rows_, draws_,
            penalised_, logged_rows_, slots_, last_rows_, sources_);
  page_scores_ = 0;
}

void Planner::plan(const Batch& batch, const Pool& pool, const Watcher& watcher, std::span<const int> mtp_sources) {
  clear();
  sources_.assign(mtp_sources.begin(), mtp_sources.end());
  for (const Segment& segment : batch.segments) {
    const int first_row = size_of(tokens_);
    const int first_task = size_of(dense_.tasks);
    const auto end = static_cast<int>(segment.start + segment.count);
    tokens_.insert(tokens_.end(), segment.tokens.begin(), segment.tokens.end());
    const KeyTables tables = add_tables(segment.kv, end, pool);
    const RecentTokens recent{window_ ? pool.state(segment.state.slot) : nullptr, first_row,
                              static_cast<int>(segment.start), end};
    for (int position = recent.first_position; position < end; ++position) {
      places_.push_back({position, tables, recent});
    }
    add_attention(recent, tables, static_cast<int>(segment.kv.dropped), dense_);
    if (budget_) add_sparse_reads(recent, tables, segment.sparse_from);
    const Watcher::Sums sums = watcher.sums_of(segment);
    for (int task = first_task; sums.data != nullptr && task < size_of(dense_.tasks); ++task) {
      weighing_tasks_.push_back({dense_.tasks[task], sums.data, sums.head_stride});
    }
    if (hybrid_) add_run(segment, first_row, pool);
    if (segment.order.sampling != nullptr) add_draws(segment, size_of(tokens_) - 1);
    if (!mtp_) continue;
    slots_.push_back(number(segment.state.slot));
    last_rows_.push_back(size_of(tokens_) - 1);
  }
  for (AttentionPlan* plan : {&dense_, &sparse_}) {
    if (wanted_tasks_ > 0) split_attention(*plan);
    // The longest first, so that none is left to run alone at the end.
    std::ranges::sort(plan->tasks, std::greater(),
                      [](const AttentionTask& task) { return task.end_key - task.first_key; });
  }
}

void Planner::plan_commit(const Batch& batch, std::span<const int> sample_counts) {
  std::vector<StateRun> runs = std::move(stepwise_runs_);
  std::erase_if(runs, [](const StateRun& run) { return !run.tentative; });
  clear();
  auto run = runs.begin();
  int log_row = 0;
  for (std::size_t i = 0; i < batch.segments.size(); ++i) {
    if (batch.segments[i].drafts == 0) continue;
    run->first_row = std::exchange(log_row, log_row + run->rows);
    run->rows = static_cast<int>(batch.segments[i].kept(sample_counts[i]));
    run->tentative = false;
    ++run;
  }
  stepwise_runs_ = std::move(runs);
}

KeyTables Planner::add_tables(const PageTable& table, int end, const Pool& pool) {
  const KeyTables tables{size_of(key_tables_), table.layer_heads.empty() ? 0 : 1};
  const auto begin_table = [&](Tokens dropped) {
    key_tables_.push_back({size_of(pages_), static_cast<int>(dropped)});
    return ceil_div(end - dropped, pool.block_size());
  };
  for (const PageId page : table.pages.first(table.layer_heads.empty() ? begin_table(table.dropped) : 0)) {
    pages_.push_back(pool.offset(page));
  }
  const KvStore& layout = pool.host_twin();
  for (int layer_head = 0; layer_head < std::ssize(table.layer_heads); ++layer_head) {
    for (const Frame& frame :
         table.layer_heads[layer_head].frames.first(begin_table(table.layer_heads[layer_head].dropped))) {
      pages_.push_back(pool.offset(frame.page) + layout.offset_of(frame.layer_head) - layout.offset_of(layer_head));
    }
  }
  return tables;
}

/// A task ends where its rows' KvWindow moves on.
void Planner::add_attention(const RecentTokens& tokens, const KeyTables& tables, int dropped,
                            AttentionPlan& plan) const {
  const auto first_recent = [&](int position) {
    return window_ ? static_cast<int>(window_->start(position)) : tokens.end_position;
  };
  for (int position = tokens.first_position, end = 0; position < tokens.end_position; position = end) {
    end = std::min(position + task_rows_, tokens.end_position);
    while (first_recent(end - 1) != first_recent(position)) {
      --end;
    }
    plan.tasks.push_back({.first_row = tokens.first_row + position - tokens.first_position,
                          .rows = end - position,
                          .position = position,
                          .first_key = 0,
                          .end_key = end - dropped,
                          .tables = tables,
                          .first_part = -1,
                          .first_recent = first_recent(position),
                          .recent = tokens});
  }
}

/// A sparse row is a task by itself, with a table for each KV head that the device fills. The pages that it leaves out
/// count as dropped tokens.
void Planner::add_sparse_reads(const RecentTokens& tokens, const KeyTables& tables, Tokens sparse_from) {
  const ReadBudget budget = budget_.value_or(ReadBudget{});
  const int first_page = key_tables_[tables.first].first_page;
  for (int page = tokens.first_position / budget.page; page < tokens.end_position / budget.page; ++page) {
    filled_pages_.push_back(pages_[first_page + page]);
  }
  RecentTokens dense = tokens;
  dense.end_position = static_cast<int>(std::clamp<Tokens>(sparse_from, tokens.first_position, tokens.end_position));
  add_attention(dense, tables, 0, sparse_);
  for (int position = dense.end_position; position < tokens.end_position; ++position) {
    const SparseRow row{.row = tokens.first_row + position - tokens.first_position,
                        .first_page = first_page,
                        .scored_pages = position / budget.page,
                        .first_chosen = size_of(pages_),
                        .first_score = page_scores_};
    sparse_rows_.push_back(row);
    page_scores_ += std::int64_t{kv_heads_} * row.scored_pages;
    pages_.resize(row.first_chosen + kv_heads_ * budget.pages());
    const int dropped = (row.scored_pages + 1 - budget.pages()) * budget.page;
    const KeyTables chosen{size_of(key_tables_), 1};
    for (int layer_head = 0; layer_head < layer_heads_; ++layer_head) {
      key_tables_.push_back({row.first_chosen + layer_head % kv_heads_ * budget.pages(), dropped});
    }
    add_attention({nullptr, row.row, position, position + 1}, chosen, dropped, sparse_);
  }
}

/// Cuts each task that has far more than its share of the keys. There are then at most `wanted_tasks_` more of them.
void Planner::split_attention(AttentionPlan& plan) const {
  std::int64_t keys = 0;
  for (const AttentionTask& task : plan.tasks) {
    keys += task.end_key;
  }
  const auto share = static_cast<int>(std::max<std::int64_t>(key_tile, ceil_div(keys, wanted_tasks_)));
  int first_part = 0;
  for (int i = 0, whole_tasks = size_of(plan.tasks); i < whole_tasks; ++i) {
    const AttentionTask whole = plan.tasks[i];
    const int wanted_parts = (whole.end_key + share / 2) / share;
    const int span = padded(parts_of(whole.end_key, std::max(wanted_parts, 1)), key_tile);
    const int parts = parts_of(whole.end_key, span);
    if (parts == 1) continue;
    for (int part = 0; part < parts; ++part) {
      AttentionTask& task = part == 0 ? plan.tasks[i] : plan.tasks.emplace_back(whole);
      task.first_key = part * span;
      task.end_key = std::min(whole.end_key, (part + 1) * span);
      task.first_part = first_part + part * whole.rows;
    }
    for (int row = 0; row < whole.rows; ++row) {
      plan.split_rows.push_back({whole.first_row + row, first_part + row, parts, whole.rows});
    }
    first_part += parts * whole.rows;
  }
}

void Planner::add_run(const Segment& segment, int first_row, const Pool& pool) {
  const StateRun run{.state = pool.state(segment.state.slot),
                     .first_row = first_row,
                     .rows = static_cast<int>(segment.count),
                     .position = static_cast<int>(segment.start),
                     .first_chunk = size_of(chunks_),
                     .fresh = segment.state.admitted && !segment.state.restore,
                     .tentative = segment.drafts > 0};
  for (int row = 0; run.tentative && row < run.rows; ++row) {
    logged_rows_.push_back(first_row + row);
  }
  const int chunk_tokens = tuning().chunk_tokens;
  if (run.tentative || !chunks_prompts_ || run.rows < chunk_tokens) return stepwise_runs_.push_back(run);
  for (int first = 0; first < run.rows; first += chunk_tokens) {
    chunks_.push_back({size_of(chunked_runs_), first});
  }
  chunked_runs_.push_back(run);
}

/// Each row is drawn as if every draft token before it were right.
void Planner::add_draws(const Segment& segment, int last_row) {
  const SampleOrder& order = segment.order;
  const Sampling greedy;
  const int first_penalised = size_of(penalised_);
  const bool penalises = order.sampling->presence_penalty != 0 || order.sampling->repetition_penalty != 1;
  penalised_.insert(penalised_.end(), order.stop_tokens.begin(), order.stop_tokens.end());
  penalised_.insert(penalised_.end(), order.prompt.begin(), order.prompt.end());
  if (penalises) {
    penalised_.insert(penalised_.end(), order.generated.begin(), order.generated.end());
    penalised_.insert(penalised_.end(), segment.tokens.end() - segment.drafts, segment.tokens.end());
  }
  for (int guesses = 0; guesses <= segment.drafts; ++guesses) {
    const std::size_t index = order.generated.size() + guesses;
    const bool forced = index < order.forced.size();
    const Sampling& sampling = forced ? greedy : *order.sampling;
    logit_rows_.push_back(last_row - static_cast<int>(segment.drafts) + guesses);
    draws_.push_back({random_unit(order.seed, index), sampling.temperature, sampling.top_k, sampling.top_p,
                      sampling.min_p, sampling.presence_penalty, sampling.repetition_penalty, first_penalised,
                      static_cast<int>(order.stop_tokens.size()), static_cast<int>(order.prompt.size()),
                      penalises && !forced ? static_cast<int>(index) : 0,
                      static_cast<Tokens>(index) >= sampling.min_tokens});
  }
}

StepSizes Planner::sizes() const {
  return {.rows = size_of(tokens_),
          .attention_tasks = std::max(size_of(dense_.tasks), size_of(sparse_.tasks)),
          .split_rows = std::max(size_of(dense_.split_rows), size_of(sparse_.split_rows)),
          .stepwise_runs = size_of(stepwise_runs_),
          .chunked_runs = size_of(chunked_runs_),
          .chunks = size_of(chunks_),
          .logit_rows = size_of(draws_),
          .weighing_tasks = size_of(weighing_tasks_),
          .logged_rows = size_of(logged_rows_),
          .segments = size_of(slots_),
          .sparse_rows = size_of(sparse_rows_),
          .filled_pages = size_of(filled_pages_)};
}

/// Short contexts are hardly split, and neither are many rows. A block with no task would still take a place on a
/// multiprocessor until the kernel before has ended.
std::vector<StepSizes> Planner::decoding_sizes(int rows) const {
  const auto with_more_tasks = [&](int more) {
    return StepSizes{.rows = rows,
                     .attention_tasks = rows + more,
                     .split_rows = std::min(rows, more),
                     .stepwise_runs = hybrid_ ? rows : 0,
                     .logit_rows = rows,
                     .sparse_rows = rows,
                     .filled_pages = rows};
  };
  if (wanted_tasks_ == 0) return {with_more_tasks(0)};
  return {with_more_tasks(rows < wanted_tasks_ ? wanted_tasks_ / 4 : 0), with_more_tasks(wanted_tasks_)};
}

Bytes Planner::write(std::byte* staging, const std::byte* device, float* page_scores) const {
  Bytes size = sizeof(StepTables);
  const auto append = [&]<class T>(const std::vector<T>& items) {
    const auto offset = round_up<Bytes>(size, alignof(T));
    size = offset + std::ssize(items) * Bytes{sizeof(T)};
    if (staging == nullptr) return List<T>{};
    std::ranges::copy(items, reinterpret_cast<T*>(staging + offset));
    return List<T>{reinterpret_cast<const T*>(device + offset), size_of(items)};
  };
  const StepTables tables{.tokens = append(tokens_),
                          .places = append(places_),
                          .key_tables = append(key_tables_),
                          .pages = append(pages_),
                          .attention_tasks = append(dense_.tasks),
                          .weighing_tasks = append(weighing_tasks_),
                          .split_rows = append(dense_.split_rows),
                          .stepwise_runs = append(stepwise_runs_),
                          .chunked_runs = append(chunked_runs_),
                          .chunks = append(chunks_),
                          .logit_rows = append(logit_rows_),
                          .draws = append(draws_),
                          .penalised = append(penalised_),
                          .logged_rows = append(logged_rows_),
                          .slots = append(slots_),
                          .last_rows = append(last_rows_),
                          .sources = append(sources_),
                          .sparse_tasks = append(sparse_.tasks),
                          .sparse_split_rows = append(sparse_.split_rows),
                          .sparse_rows = append(sparse_rows_),
                          .filled_pages = append(filled_pages_),
                          .page_scores = page_scores};
  if (staging != nullptr) std::memcpy(staging, &tables, sizeof tables);
  return size;
}

}  // namespace serve::detail::gpu
