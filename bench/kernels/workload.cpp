#include "bench/kernels/workload.hpp"

#include <chrono>

#include <serve/core/random.hpp>
#include <serve/model/tensors.hpp>

namespace serve::bench {

Workload::Workload(const Model& model, const CodecTable& codecs, Backend& backend, const std::vector<Burst>& bursts,
                   int context)
    : backend_(backend),
      block_size_(fitting_block_size(codecs, 16)),
      footprint_(footprint(model.shape, codecs, block_size_)),
      context_(context) {
  streamed_bytes_ = static_cast<double>(footprint_.weights);
  for (const detail::TensorSpec& tensor : detail::tensors_of(model.shape)) {
    if (tensor.role == Role::embedding) {
      streamed_bytes_ -= detail::nominal_bytes(tensor, codecs);
    } else if (tensor.role) {
      (tensor.role == Role::head ? head_parameters_ : layer_parameters_) += tensor.elements();
    }
  }
  int prompt = 1;
  int steps = 1;
  for (const Burst& burst : bursts) {
    sequences_ = std::max(sequences_, burst.sequences);
    prompt = std::max(prompt, burst.tokens);
    steps = std::max(steps, burst.steps);
  }
  for (int sequence = 0; sequence <= sequences_; ++sequence) {
    std::vector<PageId>& table = tables_.emplace_back();
    while (std::ssize(table) * block_size_ < (sequence < sequences_ ? context + steps : prompt)) {
      table.push_back(PageId(pages_++));
    }
  }
  for (int i = 0; i < std::max(prompt, context) + sequences_ + 1; ++i) {
    ids_.push_back(static_cast<TokenId>(random_bits(0, i) % model.text_vocabulary));
  }
  backend_.reserve({.block_size = block_size_,
                    .budget = memory_in_use() - footprint_.weights,
                    .pages = pages_,
                    .slots = sequences_ + 1,
                    .step_tokens = std::max(prompt, context),
                    .step_sequences = sequences_});
  for (int sequence = 0; sequence < sequences_; ++sequence) {
    fill_context(sequence);
  }
  if (const detail::SparseRead* read = codecs.sparse_read()) sparse_from_ = read->budget.first_position();
}

void Workload::fill_context(int sequence) {
  constexpr int most_fed = 1024;
  const int fed = std::min(context_, most_fed);
  step(sequence, 1, 0, fed);
  const std::vector<PageId>& table = tables_[sequence];
  const Tokens whole_pages = fed / block_size_;
  std::vector<std::byte> bytes(backend_.size_of(PageId{}));
  for (Tokens page = whole_pages; fed < context_ && page < std::ssize(table); ++page) {
    backend_.execute({.copies = {{Copy::Direction::out, table[page % whole_pages], bytes},
                                 {Copy::Direction::in, table[page], bytes}}},
                     output_);
  }
}

void Workload::step(int first_sequence, int sequences, Tokens start, int tokens) {
  batch_.segments.clear();
  for (int sequence = first_sequence; sequence < first_sequence + sequences; ++sequence) {
    batch_.segments.push_back({.start = start,
                               .count = tokens,
                               .tokens = std::span(ids_).subspan(sequence, tokens),
                               .kv = {tables_[sequence]},
                               .state = {.slot = SlotId(sequence), .admitted = start == 0},
                               .order = {&sampling_},
                               .sparse_from = sparse_from_});
  }
  backend_.execute(batch_, output_);
}

double Workload::run(const Burst& burst) {
  family_seconds_.clear();
  sampling_ = burst.sampling;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < burst.steps; ++i) {
    if (burst.is_prefill()) {
      step(sequences_, 1, 0, burst.tokens);
    } else {
      step(0, burst.sequences, context_ + i, 1);
    }
    for (const KernelFamily family : {KernelFamily::attention, KernelFamily::delta_net}) {
      family_seconds_[family] += seconds(output_.kernels[family].time) / burst.steps;
    }
  }
  return seconds(std::chrono::steady_clock::now() - start) / burst.steps;
}

double Workload::operations(const Burst& burst) const {
  return 2 * burst.sequences * (burst.tokens * layer_parameters_ + head_parameters_);
}

double Workload::bytes(const Burst& burst) const {
  const Bytes context = burst.is_prefill() ? 0 : context_ * footprint_.page / block_size_;
  return streamed_bytes_ + static_cast<double>(burst.sequences * (footprint_.state_traffic + context));
}

Bytes Workload::memory_in_use() const {
  return footprint_.weights + pages_ * footprint_.page + (sequences_ + 1) * footprint_.slot;
}

}  // namespace serve::bench
