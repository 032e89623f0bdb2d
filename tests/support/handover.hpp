#pragma once
// Moves a sequence from one back end to another through copies, as a disaggregated prefill does.

#include <numeric>

#include <serve/backend/backends.hpp>
#include <serve/model/footprint.hpp>

#include "tests/support/support.hpp"

namespace serve::test {

/// One back end computes a prompt. A second, given its pages and state under other ids, has to decode the same bits.
inline void check_handover(const Model& model, const CodecTable& codecs, const BackendOptions& options) {
  const Footprint sizes = footprint(model.shape, codecs, 12);
  const PoolExtent extent{.block_size = 12, .budget = 8 * (sizes.page + sizes.slot), .pages = 4, .slots = 2};
  const Sampling sampling{.logprobs = 8};
  std::vector<TokenId> tokens(21);
  std::iota(tokens.begin(), tokens.end(), 3);
  const auto segment = [&](Tokens start, Tokens count, std::span<const PageId> pages, int slot) {
    return Segment{.start = start,
                   .count = count,
                   .tokens = std::span(tokens).subspan(start, count),
                   .kv = {pages},
                   .state = {.slot = SlotId(slot), .admitted = start == 0},
                   .order = {&sampling}};
  };
  const auto sample_of = [](Backend& backend, const Batch& batch) {
    BatchOutput output;
    backend.execute(batch, output);
    return output.samples.at(0);
  };

  const std::unique_ptr<Backend> source = make_backend(model, codecs, options);
  source->reserve(extent);
  const std::vector source_pages{PageId(0), PageId(1)};
  sample_of(*source, {{segment(0, 20, source_pages, 0)}});

  const std::vector target_pages{PageId(3), PageId(2)};
  std::vector<std::pair<PoolItem, PoolItem>> items{{source_pages[0], target_pages[0]},
                                                   {source_pages[1], target_pages[1]}};
  if (model.shape.hybrid()) items.emplace_back(SlotId(0), SlotId(1));
  Batch out{{segment(20, 1, source_pages, 0)}};  // The copies have to be read before it writes.
  Batch in{{segment(20, 1, target_pages, 1)}};
  std::vector<std::vector<std::byte>> buffers;
  for (const auto& [from, to] : items) {
    const std::span<std::byte> outside = buffers.emplace_back(source->size_of(from));
    out.copies.push_back({Copy::Direction::out, from, outside});
    in.copies.push_back({Copy::Direction::in, to, outside});
  }
  const Sample expected = sample_of(*source, out);

  const std::unique_ptr<Backend> target = make_backend(model, codecs, options);
  target->reserve(extent);
  BOOST_TEST((sample_of(*target, in) == expected));
  std::ranges::fill(buffers.back(), std::byte{});
  BOOST_TEST(!(sample_of(*target, in) == expected));

  in.copies[0].outside = in.copies[0].outside.first(1);
  BOOST_CHECK_THROW(sample_of(*target, in), Error);
}

}  // namespace serve::test
