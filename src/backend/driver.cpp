#include "src/backend/driver.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/moment.hpp>
#include <serve/model/footprint.hpp>

#include "src/backend/recoder.hpp"
#include "src/support/machine.hpp"

namespace serve::detail {
namespace {

void check_tokens(const Segment& segment, const ModelShape& shape, int pending_samples) {
  if (segment.start < 0 || segment.count < 1 || std::ssize(segment.tokens) != segment.count) {
    throw Error(
        fmt::format("a segment of {} tokens at {} has {} ids", segment.count, segment.start, segment.tokens.size()));
  }
  if (segment.drafts < 0 || segment.drafts >= segment.count || (segment.drafts > 0 && !segment.order.sampling)) {
    throw Error(
        fmt::format("{} draft tokens cannot be judged in a segment of {} tokens", segment.drafts, segment.count));
  }
  if (segment.drafts_from_mtp && !shape.mtp) throw Error("draft tokens were left to an MTP head that is not loaded");
  const auto check = [&](TokenId token) {
    if (token > pending_token(pending_samples) && token < shape.vocabulary) return;
    throw Error(fmt::format("token {} is not in the vocabulary", token));
  };
  std::ranges::for_each(segment.tokens, check);
  check(segment.next_token);
}

/// `samples` has one for each row of logits. Moves those that follow only accepted draft tokens to `output`.
void keep_samples(const Batch& batch, std::span<Sample> samples, BatchOutput& output) {
  output.samples.clear();
  output.sample_counts.clear();
  output.modelled_time.reset();
  for (const Segment& segment : batch.segments) {
    if (!segment.order.sampling) {
      output.sample_counts.push_back(0);
      continue;
    }
    const std::span<const TokenId> drafts = segment.tokens.last(segment.drafts);
    int kept = 0;
    while (kept < segment.drafts && samples[kept].token == drafts[kept]) {
      ++kept;
    }
    std::ranges::move(samples.first(kept + 1), std::back_inserter(output.samples));
    output.sample_counts.push_back(kept + 1);
    samples = samples.subspan(segment.drafts + 1);
  }
}

Segment head_segment(const Segment& of, Tokens start, std::span<const TokenId> tokens) {
  return {.request = of.request,
          .start = start,
          .count = std::ssize(tokens),
          .tokens = tokens,
          .kv = of.kv,
          .state = {.slot = of.state.slot}};
}

std::size_t rows_of(const Batch& batch) {
  std::size_t rows = 0;
  for (const Segment& segment : batch.segments) {
    rows += segment.count;
  }
  return rows;
}

}  // namespace

int threads_to_use(int requested) {
  constexpr int most = 1024;
  if (requested < 0 || requested > most) {
    throw InputError(
        fmt::format("cannot run on {} threads; choose from 1 to {}, or 0 for every core", requested, most));
  }
  return requested > 0 ? requested : usable_cores();
}

void Driver::reserve(const PoolExtent& extent) {
  if (extent.block_size < 1) throw InputError(fmt::format("a block size of {} is less than 1", extent.block_size));
  if (extent.pages > 0) check_block_size(codecs(), extent.block_size);
  pending_samples_ = 0;
  extent_ = {};  // Until the memory is there.
  make_pool(extent);
  extent_ = extent;
  has_states_ = shape().hybrid() || codecs().kv_window();
}

void Driver::execute(const Batch& asked, BatchOutput& output) {
  check(asked);
  output.copy_time = {};
  const bool has_copies = !asked.copies.empty();
  if (has_copies) timed(output.copy_time, [&] { carry_urgent(asked, Copy::Direction::out); });
  settle(asked);
  if (has_copies) {
    timed(output.copy_time, [&] {
      carry_urgent(asked, Copy::Direction::in);
      for (const Copy& copy : asked.copies) {
        if (copy.in_background) start_copy(copy);
      }
    });
  }
  restore_states(asked);
  output.mtp_drafts.clear();
  const bool drafts_here = std::ranges::any_of(asked.segments, &Segment::drafts_from_mtp);
  const Batch& batch = drafts_here ? with_mtp_drafts(asked, output.mtp_drafts) : asked;
  keep_samples(batch, forward(batch), output);
  accept(batch, output.sample_counts);
  if (shape().mtp) catch_up_mtp(batch, output);
  if (has_copies) timed(output.copy_time, [&] { finish_copies(); });
}

void Driver::execute_ahead(const Batch& batch, std::vector<Sample>& earlier_samples) {
  check(batch);
  settle(batch);
  restore_states(batch);
  earlier_samples.clear();
  std::ranges::move(forward_ahead(batch), std::back_inserter(earlier_samples));
  const auto samples = [](const Segment& segment) { return segment.order.sampling != nullptr; };
  pending_samples_ = static_cast<int>(std::ranges::count_if(batch.segments, samples));
}

std::unique_ptr<Recoder> Driver::recoder(const CodecTable& of_tier) const {
  return make_recoder({shape(), codecs(), pages(), saved_state_format(), size_of(SavedStateId{}), info().name},
                      of_tier);
}

void Driver::carry_urgent(const Batch& batch, Copy::Direction direction) {
  for (const Copy& copy : batch.copies) {
    if (copy.direction == direction && !copy.in_background) start_copy(copy);
  }
  finish_copies();
}

void Driver::check(const Batch& batch) const {
  const auto check_item = [this](PoolItem item) { check(item); };
  std::ranges::for_each(batch.vacated.pages, check_item);
  std::ranges::for_each(batch.vacated.slots, check_item);
  std::ranges::for_each(batch.vacated.saved_states, check_item);
  for (const Copy& copy : batch.copies) {
    check(copy.item);
    if (std::ssize(copy.outside) == size_of(copy.item)) continue;
    throw Error(fmt::format("a copy of {} bytes was given room for {}", size_of(copy.item), copy.outside.size()));
  }
  for (const Segment& segment : batch.segments) {
    check_tokens(segment, shape(), pending_samples_);
    check_pages(segment);
    if (const SparseRead* sparse = codecs().sparse_read();
        segment.sparse_from < (sparse != nullptr ? sparse->budget.first_position() : all_tokens)) {
      throw Error("a segment asks for sparse reads that this back end was not loaded with");
    }
    check(segment.state.slot);
    if (segment.state.restore) check(*segment.state.restore);
    if (segment.state.save) check(*segment.state.save);
  }
}

void Driver::check(const PoolItem& item) const {
  if (!has_states_ && !std::holds_alternative<PageId>(item)) return;
  const int id = id_of(item);
  const std::int64_t count = std::array{extent_.pages, extent_.slots, extent_.saved_states}[item.index()];
  if (id >= 0 && id < count) return;
  const char* kind = std::array{"page", "slot", "saved state"}[item.index()];
  throw Error(fmt::format("{} {} is not among the {} reserved", kind, id, count));
}

void Driver::check_pages(const Segment& segment) const {
  const PageTable& table = segment.kv;
  const KvStore& layout = pages();
  const Tokens end = segment.start + segment.count;
  if (layout.layer_heads() == 0) return;
  for (const PageId page : table.pages) {
    if (number(page) < 0 || number(page) >= extent_.pages) check(page);
  }
  if (codecs().kv_window() && (!table.layer_heads.empty() || table.dropped > 0)) {
    throw Error("tokens cannot be evicted under a scheme with a KV window");
  }
  if (table.layer_heads.empty()) {
    if (std::ssize(table.pages) * layout.block_size() >= end - table.dropped) return;
    throw Error(fmt::format("{} pages do not hold {} tokens", table.pages.size(), end - table.dropped));
  }
  if (std::ssize(table.layer_heads) != layout.layer_heads()) {
    throw Error(
        fmt::format("{} KV head tables were given for {} KV heads", table.layer_heads.size(), layout.layer_heads()));
  }
  for (int layer_head = 0; layer_head < layout.layer_heads(); ++layer_head) {
    const std::span<const Frame> frames = table.layer_heads[layer_head].frames;
    if (const Tokens tokens = table.index_of(layer_head, end); std::ssize(frames) * layout.block_size() < tokens) {
      throw Error(fmt::format("the {} frames of KV head {} do not hold {} tokens", frames.size(), layer_head, tokens));
    }
    for (const Frame& frame : frames) {
      check(frame.page);
      const bool exists = frame.layer_head >= 0 && frame.layer_head < layout.layer_heads();
      if (exists && layout.frame_bytes(frame.layer_head) >= layout.frame_bytes(layer_head)) continue;
      throw Error(fmt::format("KV head {} does not fit in a frame of KV head {}", layer_head, frame.layer_head));
    }
  }
}

const Batch& Driver::with_mtp_drafts(const Batch& batch, std::vector<Sample>& drafts) {
  filled_.segments = batch.segments;
  // Segments point into these two, so neither may move.
  filled_tokens_.clear();
  filled_tokens_.reserve(rows_of(batch));
  samplings_.clear();
  samplings_.reserve(batch.segments.size());
  std::vector<const Segment*> drafting;
  for (Segment& segment : filled_.segments) {
    if (!segment.drafts_from_mtp) continue;
    if (segment.drafts == 0 || segment.count != segment.drafts + 1 || segment.state.admitted) {
      throw Error("the MTP head drafts only after the one token of a sequence that is decoding");
    }
    filled_tokens_.insert(filled_tokens_.end(), segment.count, segment.tokens.front());
    segment.tokens = std::span(filled_tokens_).last(segment.count);
    samplings_.push_back({.logprobs = segment.order.sampling->logprobs});
    drafting.push_back(&segment);
  }

  for (Tokens round = 0;; ++round) {
    pass_.segments.clear();
    for (std::size_t i = 0; i < drafting.size(); ++i) {
      const Segment& segment = *drafting[i];
      if (round >= segment.drafts) continue;
      pass_.segments.push_back(head_segment(segment, segment.start - 1 + round, segment.tokens.subspan(round, 1)));
      pass_.segments.back().order.sampling = &samplings_[i];
    }
    if (pass_.segments.empty()) return filled_;
    if (round > 0) advance_mtp(pass_, {});  // The last step's catching up was round 0.
    const std::span<const Sample> drawn = draft_with_mtp(pass_);
    for (std::size_t i = 0; i < drawn.size(); ++i) {
      filled_tokens_[pass_.segments[i].tokens.data() - filled_tokens_.data() + 1] = drawn[i].token;
    }
    drafts.insert(drafts.end(), drawn.begin(), drawn.end());
  }
}

void Driver::catch_up_mtp(const Batch& batch, const BatchOutput& output) {
  pass_.segments.clear();
  sources_.clear();
  pass_tokens_.clear();
  pass_tokens_.reserve(rows_of(batch));
  int first_row = 0;
  int samples = 0;
  for (std::size_t i = 0; i < batch.segments.size(); ++i) {
    const Segment& segment = batch.segments[i];
    const int sampled = output.sample_counts[i];
    const Tokens kept = segment.kept(sampled);
    samples += sampled;
    pass_tokens_.insert(pass_tokens_.end(), segment.tokens.begin() + 1, segment.tokens.begin() + kept);
    pass_tokens_.push_back(sampled > 0 ? output.samples[samples - 1].token : segment.next_token);
    pass_.segments.push_back(head_segment(segment, segment.start, std::span(pass_tokens_).last(kept)));
    for (int row = 0; row < kept; ++row) {
      sources_.push_back(first_row + row);
    }
    first_row += static_cast<int>(segment.count);
  }
  if (!pass_.segments.empty()) advance_mtp(pass_, sources_);
}

}  // namespace serve::detail
