#include "kernels/cpu/attention.hpp"

#include "kernels/cpu/row_operations.hpp"
#include "kernels/sparse_reads.hpp"

namespace serve::detail {

Attention::Attention(const InstructionSet& set, KernelContext& context)
    : set_(set),
      context_(context),
      shape_(context.shape.attention()),
      group_(shape_.query_heads / std::max(shape_.kv_heads, 1)),
      padded_size_(round_up(shape_.head_size, group_size)) {
  for (int thread = 0; thread < context.threads.size(); ++thread) {
    workspaces_.push_back({.tiles = {set, context}});
  }
  context.kv.transpose_float_keys();
}

void Attention::normalise_and_rotate(const std::vector<float>& norm, const float* angles, float* head) const {
  if (!norm.empty()) rms_norm(set_, head, norm, context_.shape.norm_epsilon, head);
  const int pairs = shape_.rotary_size / 2;
  const float* cosines = angles;
  const float* sines = angles + pairs;
  float* upper = head + pairs;
  for (int i = 0; i < pairs; ++i) {
    const float rotated = head[i] * cosines[i] - upper[i] * sines[i];
    upper[i] = upper[i] * cosines[i] + head[i] * sines[i];
    head[i] = rotated;
  }
}

void Attention::store(int layer, const Pass& pass, const std::vector<float>& norm, const Rows& angles, const Rows& keys,
                      const Rows& values) {
  if (context_.windows.enabled()) return store_in_windows(layer, pass, norm, angles, keys, values);
  const int size = shape_.head_size;
  const AnyCodec& value_codec = context_.codecs.values(layer);
  // A head's rows are consecutive tasks, and so mostly one thread's: neighbouring keys share cache lines.
  context_.threads.for_each(shape_.kv_heads * pass.rows, [&](int task, int thread) {
    const int head = task / pass.rows;
    const int row = task % pass.rows;
    const int layer_head = context_.kv.first_layer_head(layer) + head;
    const Piece& piece = pass.piece_at(row);
    const Site site{layer, piece.position_at(row), head * size};
    const KvPlace place =
        context_.kv.place(piece.segment->kv, layer_head, piece.segment->kv.index_of(layer_head, site.position));
    float* key = keys[row] + head * size;
    normalise_and_rotate(norm, angles[row], key);
    workspaces_[thread].tiles.store_key(key, site, place);
    std::byte* value = place.values + value_codec.bytes(place.token, size);
    encode_row(set_, value_codec, values[row] + head * size, size, site, value);
  });
  summarise_filled_pages(context_, layer, pass);
}

void Attention::store_in_windows(int layer, const Pass& pass, const std::vector<float>& norm, const Rows& angles,
                                 const Rows& keys, const Rows& values) {
  context_.threads.for_each(static_cast<int>(pass.pieces.size()) * shape_.kv_heads, [&](int task, int) {
    const Piece& piece = pass.pieces[task / shape_.kv_heads];
    const int head = task % shape_.kv_heads;
    for (int row = piece.row; row < piece.row + piece.count; ++row) {
      normalise_and_rotate(norm, angles[row], keys[row] + head * shape_.head_size);
    }
    context_.windows.take(layer, piece, head, keys, values);
  });
}

void Attention::attend(const Pass& pass, const Call& call) {
  for (Workspace& workspace : workspaces_) {
    workspace.job = nullptr;
  }
  list_jobs(pass, call.layer);
  if (!sparse_jobs_.empty()) choose_pages(call);
  list_tasks(pass);
  context_.threads.for_each(static_cast<int>(tasks_.size()),
                            [&](int task, int thread) { run(call, tasks_[task], workspaces_[thread]); });
  context_.threads.for_each(static_cast<int>(spread_jobs_.size()), [&](int index, int thread) {
    const Job& job = jobs_[spread_jobs_[index]];
    const Partial whole = take(workspaces_[thread].whole, job.tokens * group_);
    whole.clear();
    for (int split = 0; split < job.splits(); ++split) {
      whole.merge(shared_partial(job, split));
    }
    finish(call, job, whole, workspaces_[thread]);
  });
}

/// Of the job that begins with this token of the piece.
int Attention::job_length(const Piece& piece, int token) const {
  const Tokens position = piece.start + token;
  const Tokens dense = std::min<Tokens>(piece.count - token, piece.segment->sparse_from - position);
  auto length = static_cast<int>(std::max<Tokens>(1, std::min<Tokens>(most_queries / group_, dense)));
  while (context_.windows.start(position + length - 1) != context_.windows.start(position)) {
    --length;
  }
  return length;
}

void Attention::list_jobs(const Pass& pass, int layer) {
  jobs_.clear();
  sparse_jobs_.clear();
  for (const Piece& piece : pass.pieces) {
    for (int head = 0; head < shape_.kv_heads; ++head) {
      const int layer_head = context_.kv.first_layer_head(layer) + head;
      for (int token = 0; token < piece.count; token += jobs_.back().tokens) {
        const Tokens position = piece.start + token;
        const int length = job_length(piece, token);
        const Tokens end = piece.segment->kv.index_of(layer_head, position) + length;
        if (sparse_read_at(context_, layer, *piece.segment, position) != nullptr)
          sparse_jobs_.push_back(static_cast<int>(jobs_.size()));
        jobs_.push_back({{&context_.kv, piece.segment, layer, head, layer_head, end, context_.windows.start(position)},
                         piece.row + token,
                         length});
      }
    }
  }
}

/// Narrows what each sparse job sees to the pages that it chooses.
void Attention::choose_pages(const Call& call) {
  constexpr int task_pages = 256;
  const SparseRead& sparse = *context_.codecs.sparse_read();
  const ReadBudget& budget = sparse.budget;
  const auto scored_pages = [&](int job) { return static_cast<int>((jobs_[job].seen.count - 1) / budget.page); };
  const auto jobs = static_cast<int>(sparse_jobs_.size());
  const int tasks_of_job = ceil_div(scored_pages(std::ranges::max(sparse_jobs_, {}, scored_pages)), task_pages);
  float* scores = page_scores_.take(Tokens{jobs} * tasks_of_job * task_pages);
  context_.threads.for_each(jobs * tasks_of_job, [&](int task, int thread) {
    const int index = sparse_jobs_[task / tasks_of_job];
    const int first = task % tasks_of_job * task_pages;
    if (first >= scored_pages(index)) return;
    Workspace& workspace = workspaces_[thread];
    workspace.scorer.score(set_, sparse, jobs_[index].seen, gather_queries(call, jobs_[index], workspace).plain, first,
                           std::min(task_pages, scored_pages(index) - first), scores + Tokens{task} * task_pages);
  });
  int* chosen = chosen_pages_.take(Tokens{jobs} * budget.pages());
  context_.threads.for_each(jobs, [&](int job, int) {
    const int pages = scored_pages(sparse_jobs_[job]);
    int* own = chosen + Tokens{job} * budget.pages();
    detail::choose_pages(budget, std::span(scores + Tokens{job} * tasks_of_job * task_pages, pages), own);
    VisibleTokens& seen = jobs_[sparse_jobs_[job]].seen;
    report_pages(*seen.segment, seen.layer_head, seen.count - 1, std::span(own, budget.pages()));
    seen.count -= Tokens{pages + 1 - budget.pages()} * budget.page;
    seen.run = budget.page;
    seen.runs = own;
  });
}

/// A long piece has jobs enough to occupy every thread. A short one's splits are tasks of their own.
void Attention::list_tasks(const Pass& pass) {
  constexpr int short_piece = 8;
  tasks_.clear();
  spread_jobs_.clear();
  int partials = 0;
  for (int index = 0; index < std::ssize(jobs_); ++index) {
    Job& job = jobs_[index];
    if (pass.piece_at(job.row).count > short_piece || job.splits() <= 1) {
      tasks_.push_back({index, -1});
      continue;
    }
    job.first_partial = partials;
    partials += job.splits() * job.tokens * group_;
    spread_jobs_.push_back(index);
    for (int split = 0; split < job.splits(); ++split) {
      tasks_.push_back({index, split});
    }
  }
  shared_ = take(shared_buffer_, partials);
}

Attention::Partial Attention::take(PartialBuffer& buffer, int queries) const {
  return {buffer.sums.rows(queries, padded_size_), buffer.states.take(queries)};
}

Attention::Partial Attention::shared_partial(const Job& job, int split) const {
  const int queries = job.tokens * group_;
  const int first = job.first_partial + split * queries;
  return {shared_.sums.slice(first, queries), shared_.states + first};
}

void Attention::Partial::clear() const {
  for (int query = 0; query < sums.count; ++query) {
    std::fill_n(sums[query], sums.width, 0.0F);
    states[query] = {};
  }
}

void Attention::Partial::merge(const Partial& later) const {
  for (int query = 0; query < sums.count; ++query) {
    const SoftmaxState mine = states[query];
    const SoftmaxState theirs = later.states[query];
    if (theirs.total == 0) continue;  // the split lies wholly after this query
    const float largest = std::max(mine.largest, theirs.largest);
    const float my_share = std::exp(mine.largest - largest);
    const float their_share = std::exp(theirs.largest - largest);
    states[query] = {largest, mine.total * my_share + theirs.total * their_share};
    float* merged = sums[query];
    const float* added = later.sums[query];
    for (int i = 0; i < sums.width; ++i) {
      merged[i] = merged[i] * my_share + added[i] * their_share;
    }
  }
}

void Attention::run(const Call& call, const Task& task, Workspace& workspace) const {
  const Job& job = jobs_[task.job];
  const Rows& queries = gather_queries(call, job, workspace).plain;
  if (task.split >= 0) return run_split(job, task.split, shared_partial(job, task.split), workspace);
  const Partial whole = take(workspace.whole, queries.count);
  const Partial part = take(workspace.split, queries.count);
  whole.clear();
  for (int split = 0; split < job.splits(); ++split) {
    run_split(job, split, part, workspace);
    whole.merge(part);
  }
  finish(call, job, whole, workspace);
}

void Attention::write_rotated_query(const Call& call, const Job& job, int query, float* output) const {
  const int size = shape_.head_size;
  const int row = job.row + query / group_;
  const int head = job.seen.kv_head * group_ + query % group_;
  std::copy_n(call.queries[row] + head * size * (shape_.gated ? 2 : 1), size, output);
  normalise_and_rotate(call.norm, call.angles[row], output);
}

/// Query `token * group + member`, ready to give scores.
const KvTiles::Queries& Attention::gather_queries(const Call& call, const Job& job, Workspace& workspace) const {
  if (std::exchange(workspace.job, &job) == &job) return workspace.queries;
  const int size = shape_.head_size;
  const Rows queries = workspace.query_buffer.rows(job.tokens * group_, padded_size_);
  for (int query = 0; query < queries.count; ++query) {
    write_rotated_query(call, job, query, queries[query]);
    set_.scale(queries[query], 1 / std::sqrt(static_cast<float>(size)), nullptr, size, queries[query]);
    std::fill(queries[query] + size, queries[query] + padded_size_, 0.0F);
  }
  return workspace.queries = workspace.tiles.prepare(call.layer, queries.columns(0, size));
}

void Attention::run_split(const Job& job, int split, const Partial& partial, Workspace& workspace) const {
  partial.clear();
  run_tiles(job, Tokens{split} * split_keys, std::min(job.seen.paged(), Tokens{split + 1} * split_keys), partial,
            workspace);
}

/// One tile's step of the running softmax. Returns the factors by which each query's earlier weights shrink.
const float* Attention::to_weights(const Job& job, Tokens first, const Rows& scores, SoftmaxState* states,
                                   Workspace& workspace) const {
  const int count = job.seen.tile_size(first);
  int* valid = workspace.valid_keys.take(scores.count);
  for (int token = 0; token < job.tokens; ++token) {
    std::fill_n(valid + token * group_, group_, static_cast<int>(std::min<Tokens>(count, job.seen_by(token) - first)));
  }
  float* shrinks = workspace.shrinks.take(scores.count);
  set_.softmax_step(scores.columns(0, round_up(count, set_.panel_width)), valid, states, shrinks);
  return shrinks;
}

/// A key that comes after a query gets a weight of exactly zero, which leaves every bit of the query's sums alone.
void Attention::run_tiles(const Job& job, Tokens first, Tokens end, const Partial& partial,
                          Workspace& workspace) const {
  for (; first < end; first += VisibleTokens::tile) {
    const Rows scores = workspace.tiles.score(job.seen, first, workspace.queries);
    const float* shrinks = to_weights(job, first, scores, partial.states, workspace);
    for (int query = 0; query < scores.count; ++query) {
      if (shrinks[query] != 1)
        set_.scale(partial.sums[query], shrinks[query], nullptr, padded_size_, partial.sums[query]);
    }
    workspace.tiles.add_values(job.seen, first, scores, partial.sums);
  }
}

void Attention::finish(const Call& call, const Job& job, const Partial& whole, Workspace& workspace) const {
  workspace.tiles.finish_paged(call.layer, whole.sums);
  if (job.seen.paged() < job.seen.count) {
    gather_queries(call, job, workspace);
    run_tiles(job, job.seen.paged(), job.seen.count, whole, workspace);
  }
  if (const Watch* watch = job.seen.segment->watch) report(*watch, call, job, whole, workspace);
  const int size = shape_.head_size;
  for (int query = 0; query < whole.sums.count; ++query) {
    const int row = job.row + query / group_;
    const int head = job.seen.kv_head * group_ + query % group_;
    float* output = call.output[row] + head * size;
    set_.scale(whole.sums[query], 1 / whole.states[query].total, nullptr, size, output);
    if (shape_.gated) set_.multiply_by_sigmoid(output, call.queries[row] + (2 * head + 1) * size, size, output);
  }
}

/// A weight is known only once its query has seen every key, so the scores are made a second time.
void Attention::report(const Watch& watch, const Call& call, const Job& job, const Partial& whole,
                       Workspace& workspace) const {
  const Tokens position = job.seen.count - job.tokens - job.seen.segment->kv.index_of(job.seen.layer_head, 0);
  for (int query = 0; query < whole.sums.count; ++query) {
    if (position + query / group_ < watch.queries.from) continue;
    float* row = watch.queries.at(job.seen.layer_head / shape_.kv_heads, position + query / group_);
    write_rotated_query(call, job, query, row + (job.seen.kv_head * group_ + query % group_) * shape_.head_size);
  }
  if (watch.attention.empty()) return;
  const KvTiles::Queries& queries = gather_queries(call, job, workspace);
  for (Tokens first = 0; first < job.seen.count; first += job.seen.tile_size(first)) {
    const int count = job.seen.tile_size(first);
    const Rows scores = workspace.tiles.score(job.seen, first, queries);
    SoftmaxState* states = workspace.reported_states.take(scores.count);
    std::copy_n(whole.states, scores.count, states);
    to_weights(job, first, scores, states, workspace);
    std::uint64_t sums[VisibleTokens::tile] = {};
    for (int query = 0; query < scores.count; ++query) {
      const float inverse = 1 / whole.states[query].total;
      for (int key = 0; key < count; ++key) {
        sums[key] += whole_weight(scores[query][key] * inverse);
      }
    }
    for (int key = 0; key < count; ++key) {
      add_weight(watch.attention[job.seen.layer_head][first + key], sums[key]);
    }
  }
}

}  // namespace serve::detail
