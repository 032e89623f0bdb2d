// Times a back end on made-up steps. No engine is involved, so a step can have any context without first computing it.
#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/model/footprint.hpp>
#include <serve/sim/calibration.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/support/words.hpp"

namespace serve {
namespace {

constexpr std::size_t max_steps = 2000;
/// No step is to take more than this share of the probe's time, which leaves room for a hundred or so.
constexpr double longest_share = 1.0 / 16;

/// Sequences with `context` tokens behind them. The first `prefills` are fed `chunk` tokens each, and the rest one.
struct Design {
  std::int64_t decodes = 0;
  std::int64_t prefills = 0;
  Tokens chunk = 0;
  Tokens context = 0;
  bool prefills_sample = true;

  Design halved() const {
    return {ceil_div(decodes, 2), ceil_div(prefills, 2), std::max<Tokens>(2, chunk / 2), context, prefills_sample};
  }
  bool smallest() const { return decodes <= 1 && prefills <= 1 && chunk <= 2; }

  StepLoad load() const {
    StepLoad sum;
    for (std::int64_t i = 0; i < prefills + decodes; ++i) {
      sum.add(context, i < prefills ? chunk : 1, i >= prefills || prefills_sample);
    }
    return sum;
  }
};

/// Runs designs. A context is made of pages that earlier prefills filled, in rotation: a page that was never written
/// may be the system's one page of zeros, and would read too fast.
class Runner {
 public:
  Runner(Backend& backend, const Model& model, const CodecTable& codecs, const ProbeOptions& options)
      : backend_(backend), block_size_(options.block_size) {
    const Footprint sizes = footprint(model.shape, codecs, block_size_);
    // Half of the memory is for sequences, each with a state and a page to decode into, and half is for prefills.
    batch_slots_ = std::min(options.sequences, options.memory / 2 / (sizes.slot + sizes.page));
    const std::int64_t pages_to_fill = options.memory / 2 / std::max<Bytes>(1, sizes.page);
    if (batch_slots_ < 1 || pages_to_fill < 8) {
      throw InputError(fmt::format("{} is too little memory to probe this model", detail::format_size(options.memory)));
    }
    step_tokens_ = std::min(options.step_tokens, (pages_to_fill - 4) * block_size_);
    pages_to_fill_ = pages_to_fill;
    backend_.reserve({.block_size = block_size_,
                      .budget = options.memory,
                      .pages = batch_slots_ + pages_to_fill,
                      .slots = batch_slots_,
                      .step_tokens = step_tokens_ + batch_slots_,
                      .step_sequences = batch_slots_});
    tables_.resize(batch_slots_);
    for (Tokens i = 0; i < std::max<Tokens>(step_tokens_, block_size_) + batch_slots_; ++i) {
      tokens_.push_back(static_cast<TokenId>(random_below(options.seed, i, model.text_vocabulary)));
    }
  }

  std::int64_t batch_slots() const { return batch_slots_; }
  Tokens step_tokens() const { return step_tokens_; }

  /// A slot's first use takes the time of mapping its memory, so it comes before any timed step.
  void warm_up(const Design& design) {
    if (filled_.empty()) run({.prefills = 1, .chunk = block_size_});
    if (design.decodes + design.prefills > slots_in_use_) run({.decodes = design.decodes + design.prefills});
  }

  /// The context must be a whole number of pages.
  TimedStep run(const Design& design) {
    Batch batch{.load = design.load()};
    std::vector<PageId> newly_filled;
    for (std::int64_t slot = 0; slot < design.prefills + design.decodes; ++slot) {
      const bool prefills = slot < design.prefills;
      const Tokens count = prefills ? design.chunk : 1;
      lay_out(slot, design.context, prefills ? count : 0, newly_filled);
      batch.segments.push_back({.request = RequestId{slot},
                                .start = design.context,
                                .count = count,
                                .tokens = std::span{tokens_}.subspan(slot, count),
                                .kv = {.pages = tables_[slot]},
                                .state = {.slot = SlotId(slot), .admitted = slot >= slots_in_use_},
                                .order = {.sampling = !prefills || design.prefills_sample ? &greedy_ : nullptr}});
    }
    const auto begin = std::chrono::steady_clock::now();
    backend_.execute(batch, output_);
    const Duration measured = std::chrono::steady_clock::now() - begin;
    slots_in_use_ = std::max(slots_in_use_, design.prefills + design.decodes);
    filled_.insert(filled_.end(), newly_filled.begin(), newly_filled.end());
    return {batch.load, output_.modelled_time.value_or(measured)};
  }

 private:
  void lay_out(std::int64_t slot, Tokens context, Tokens prefill, std::vector<PageId>& newly_filled) {
    std::vector<PageId>& table = tables_[slot];
    table.clear();
    for (Tokens position = 0; position < context; position += block_size_) {
      table.push_back(filled_[pages_read_++ % filled_.size()]);
    }
    for (Tokens end = block_size_; end <= prefill; end += block_size_) {
      table.push_back(PageId(batch_slots_ + pages_written_ % pages_to_fill_));
      if (pages_written_++ < pages_to_fill_) newly_filled.push_back(table.back());
    }
    table.push_back(PageId(slot));
  }

  Backend& backend_;
  Tokens block_size_;
  std::int64_t batch_slots_ = 0;
  std::int64_t slots_in_use_ = 0;
  Tokens step_tokens_ = 0;
  std::int64_t pages_to_fill_ = 0;
  std::int64_t pages_written_ = 0;
  std::size_t pages_read_ = 0;
  std::vector<PageId> filled_;
  std::vector<std::vector<PageId>> tables_;
  std::vector<TokenId> tokens_;
  Sampling greedy_;
  BatchOutput output_;
};

/// Three steps in five only decode, as they are cheap; one only prefills, and one does both. Sizes are even in their
/// logarithms, since small steps are as common as large ones.
Design draw_design(std::uint64_t index, const Runner& runner, Tokens longest_context, const ProbeOptions& options) {
  const std::uint64_t stream = random_bits(options.seed, index);
  const auto size = [stream](int draw, std::int64_t low, std::int64_t high) {
    low = std::min(low, high);
    return static_cast<std::int64_t>(low * std::pow((high + 1.0) / low, random_unit(stream, draw)));
  };
  const std::uint64_t kind = index % 5;
  Design design;
  if (kind == 0 || kind == 3) {
    design.prefills = size(0, 1, std::min<std::int64_t>(3, runner.batch_slots()));
    design.chunk = std::max<Tokens>(2, size(1, 8, runner.step_tokens()) / design.prefills);
    design.prefills_sample = random_below(stream, 2, 2) == 0;
  }
  if (kind != 0 && runner.batch_slots() > design.prefills)
    design.decodes = size(3, 1, runner.batch_slots() - design.prefills);
  design.context = size(4, 32, std::max<Tokens>(1, longest_context)) / options.block_size * options.block_size;
  return design;
}

}  // namespace

std::vector<TimedStep> probe(Backend& backend, const Model& model, const CodecTable& codecs,
                             const ProbeOptions& options) {
  Runner runner(backend, model, codecs, options);
  const Tokens longest_context = std::min(options.context, model.shape.max_positions - runner.step_tokens());

  // A generic profile, scaled by the steps so far, tells which designs would take too long.
  const CostModel guide(load_profile("cpu"), model.shape, codecs);
  const Design lone_decode{.decodes = 1};
  runner.warm_up(lone_decode);
  Duration spent = runner.run(lone_decode).duration;
  Duration guessed = guide.cost(lone_decode.load()).total();

  std::vector<TimedStep> steps;
  while (steps.size() < min_calibration_steps || (spent < options.time && steps.size() < max_steps)) {
    Design design = draw_design(steps.size(), runner, longest_context, options);
    const Duration allowed = options.time * longest_share * (guessed / spent);
    while (guide.cost(design.load()).total() > allowed && !design.smallest()) {
      design = design.halved();
    }
    runner.warm_up(design);
    steps.push_back(runner.run(design));
    spent += steps.back().duration;
    guessed += guide.cost(design.load()).total();
    if (options.progress) options.progress("probing", std::min(99, static_cast<int>(100 * spent / options.time)), 100);
  }
  if (options.progress) options.progress("probing", 100, 100);
  return steps;
}

}  // namespace serve
