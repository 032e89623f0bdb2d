// What a Batch can say about memory: KV head tables, shared pages, saved states and vacated ids.

#include <numeric>

#include <sys/mman.h>
#include <unistd.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "src/backend/host_context.hpp"
#include "tests/kernels/rig.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(pool)

/// Owns what a sequence's LaneTables point to.
struct Lanes {
  std::vector<std::vector<Frame>> frames;
  std::vector<Tokens> dropped;
  std::vector<HeadTable> tables;

  /// They start as the shared table.
  Lanes(int layer_heads, const Sequence& sequence) : frames(layer_heads), dropped(layer_heads) {
    for (int layer_head = 0; layer_head < layer_heads; ++layer_head) {
      for (const PageId page : sequence.pages) {
        frames[layer_head].push_back({page, layer_head});
      }
    }
  }

  Segment attached_to(Segment segment) {
    tables.clear();
    for (std::size_t layer_head = 0; layer_head < frames.size(); ++layer_head) {
      tables.push_back({frames[layer_head], dropped[layer_head]});
    }
    segment.kv.layer_heads = tables;
    segment.kv.dropped = std::ranges::min(dropped);
    return segment;
  }

  void drop_block(int layer_head, int block, int block_size) {
    frames[layer_head].erase(frames[layer_head].begin() + block);
    dropped[layer_head] += block_size;
  }
};

/// How much of a range is in memory, as the kernel counts it.
Bytes resident(const std::byte* first, Bytes size) {
  const Bytes page = sysconf(_SC_PAGESIZE);
  const auto offset = static_cast<Bytes>(reinterpret_cast<std::uintptr_t>(first) % page);
  std::vector<unsigned char> flags(ceil_div(size + offset, page));
  BOOST_REQUIRE(mincore(const_cast<std::byte*>(first - offset), size + offset, flags.data()) == 0);
  return page * std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1) != 0; });
}

BOOST_AUTO_TEST_CASE(lanes_may_use_each_others_frames) {
  on_every_backend([](const BackendOptions& options) {
    for (const std::string name : {"bf16", "free-form"}) {
      Rig rig(ragged_hybrid(), scheme(name), options, 2, 4);
      Sequence sequence = rig.sequence(1, 23);
      rig.poison(sequence);
      rig.execute({rig.next(sequence, 8)});
      Lanes layer_heads(4, sequence);
      for (int layer_head = 0; layer_head < 4; ++layer_head) {
        for (int block = 2; block < 6; ++block) {
          layer_heads.frames[layer_head][block] = {sequence.pages[2 + layer_head], block - 2};
        }
      }
      const Sample sample = rig.execute({layer_heads.attached_to(rig.next(sequence, all_tokens))}).samples.at(0);
      BOOST_TEST((sample == rig.alone(1, 23)));
    }
  });
}

// With one layer, a key depends on its own token alone. So once a KV head drops a block, that block's tokens must not
// matter to it; and dropping the first block everywhere leaves a shorter text, moved along by four positions.
BOOST_AUTO_TEST_CASE(dropped_tokens_are_not_attended_to) {
  ModelShape shape = ragged_hybrid();
  shape.layers = {{shape.attention(), shape.mlp()}};
  on_every_backend([&](const BackendOptions& options) {
    Rig rig(shape, scheme("fp32"), options, 2, 4);
    const auto run = [&](int changed_token, int block_of_lane_0, int block_of_lane_1) {
      Sequence sequence = rig.sequence(2, 19);
      if (changed_token >= 0) sequence.tokens[changed_token] ^= 1;
      rig.execute({rig.next(sequence, 14)});
      Lanes layer_heads(2, sequence);
      layer_heads.drop_block(0, block_of_lane_0, 4);
      layer_heads.drop_block(1, block_of_lane_1, 4);
      return rig.execute({layer_heads.attached_to(rig.next(sequence, all_tokens))}).samples.at(0);
    };
    BOOST_TEST((run(5, 1, 1) == run(-1, 1, 1)));
    BOOST_TEST(distance(run(5, 1, 2), run(-1, 1, 2)) > 1e-3);
    BOOST_TEST(distance(run(5, 2, 1), run(-1, 2, 1)) > 1e-3);
    Sequence shorter = rig.sequence(2, 19);
    shorter.tokens.erase(shorter.tokens.begin(), shorter.tokens.begin() + 4);
    BOOST_TEST(distance(run(-1, 0, 0), rig.finish(shorter)) < 1e-4);
  });
}

BOOST_AUTO_TEST_CASE(a_segment_may_read_pages_that_a_later_pass_fills) {
  on_every_backend([](const BackendOptions& options) {
    Rig rig(ragged_dense(), scheme("int4"), options, 2);
    Sequence sequence = rig.sequence(3, 290);
    rig.poison(sequence);
    const Segment writer = rig.next(sequence, 288);
    const Segment reader = rig.next(sequence, 2);
    BOOST_TEST((rig.execute({reader, writer}).samples.at(0) == rig.alone(3, 290)));
  });
}

BOOST_AUTO_TEST_CASE(saved_states_go_through_their_own_codec) {
  on_every_backend([](const BackendOptions& options) {
    const auto error_of_restoring = [&](const std::string& name, const AnyCodec& saved) {
      CodecTable codecs = scheme(name);
      codecs.set_weights(Fp32Codec{});
      codecs.set_saved_state(saved);
      Rig rig(even_hybrid(), codecs, options, 2);
      Sequence sequence = rig.sequence(4, 20);
      Segment prefix = rig.next(sequence, 17);
      prefix.state.save = SavedStateId{1};
      rig.execute({prefix});
      Segment rest = rig.next(sequence, 3);
      const Sample expected = rig.execute({rest}).samples.at(0);
      rest.state = {.slot = SlotId{7}, .admitted = true, .restore = SavedStateId{1}};
      return distance(rig.execute({rest}).samples.at(0), expected);
    };
    BOOST_TEST(error_of_restoring("bf16-state", Fp32Codec{}) == 0);
    for (const AnyCodec& lossy : {AnyCodec(Bf16Codec{}), AnyCodec(Dithered<5>{})}) {
      const double error = error_of_restoring("fp32", lossy);
      BOOST_TEST((error > 0 && error < 0.05), "the error is " << error);
    }
  });
}

BOOST_AUTO_TEST_CASE(vacating_spares_the_neighbours_and_an_id_can_be_used_again_at_once) {
  on_every_backend([](const BackendOptions& options) {
    Rig rig(even_hybrid(), scheme("fp32"), options, 2, 9);
    std::vector<Sequence> sequences = {rig.sequence(5, 27), rig.sequence(6, 27), rig.sequence(7, 27)};
    rig.execute({rig.next(sequences[0], 25), rig.next(sequences[1], 25), rig.next(sequences[2], 25)});
    sequences[1].fed = 0;
    const BatchOutput output =
        rig.execute({rig.next(sequences[0], 2), rig.next(sequences[1], 27), rig.next(sequences[2], 2)},
                    {sequences[1].pages, {sequences[1].slot}, {SavedStateId{0}}});
    BOOST_TEST((output.samples == std::vector{rig.alone(5, 27), rig.alone(6, 27), rig.alone(7, 27)}));
  });
}

BOOST_AUTO_TEST_CASE(memory_is_occupied_only_while_in_use_and_at_the_counted_sizes) {
  const Model model = open_model("qwen3.5-0.8b");
  const Footprint sizes = footprint(model.shape, {}, 16);
  detail::HostContext context(model.shape, {}, 1, 16);
  context.reserve({.block_size = 16, .pages = 100'000, .slots = 1000, .saved_states = 1000});
  const std::vector<PageId> pages = {PageId{7}, PageId{8}};
  std::byte* page = context.kv.place({pages}, 0, 0).keys;
  const std::byte* slot = context.states.matrix(SlotId{0}, 0, 0);
  BOOST_TEST(context.kv.place({pages}, 0, 16).keys - page == sizes.page);
  BOOST_TEST(context.states.matrix(SlotId{1}, 0, 0) - slot == sizes.slot);
  BOOST_TEST(resident(page, sizes.page) + resident(slot, sizes.slot) == 0);

  const std::vector<TokenId> tokens = {1};
  context.restore_states({{{.count = 1, .tokens = tokens, .kv = {pages}, .state = {.admitted = true}}}});
  std::fill_n(page, sizes.page, std::byte{1});
  BOOST_TEST(resident(page, sizes.page) + resident(slot, sizes.slot) >= sizes.page + sizes.slot);
  context.vacate({{PageId{7}}, {SlotId{0}}});
  BOOST_TEST(resident(page, sizes.page) + resident(slot, sizes.slot) <= 2 * sysconf(_SC_PAGESIZE));
}

BOOST_AUTO_TEST_CASE(a_batch_that_breaks_the_contract_is_an_error_and_harms_nothing) {
  Rig rig(ragged_hybrid(), scheme("mixed"), {});
  Sequence sequence = rig.sequence(8, 20);
  const Segment good = rig.next(sequence, 20);
  const std::vector<PageId> missing = {PageId{0}, PageId{100'000}};
  const std::vector<TokenId> unknown(20, 67);
  Lanes layer_heads(4, sequence);
  layer_heads.frames[2][1].layer_head = 0;  // a frame of a layer with smaller keys
  const std::function<void(Segment&)> faults[] = {
      [](Segment& segment) { segment.kv.pages = segment.kv.pages.first(1); },
      [&](Segment& segment) { segment.kv.pages = missing; },
      [&](Segment& segment) { segment.tokens = unknown; },
      [&](Segment& segment) { segment = layer_heads.attached_to(segment); },
      [](Segment& segment) { segment.count = 19; },
      [](Segment& segment) { segment.drafts = 20; },
      [](Segment& segment) { segment.state.slot = SlotId{Rig::slots}; },
      [](Segment& segment) { segment.state.restore = SavedStateId{-1}; },
      [](Segment& segment) { segment.state.save = SavedStateId{Rig::slots}; }};
  for (const auto& fault : faults) {
    Segment segment = good;
    fault(segment);
    BOOST_CHECK_THROW(rig.execute({segment}), Error);
  }
  BOOST_CHECK_THROW(rig.execute({}, {.pages = missing}), Error);
  BOOST_TEST(rig.execute({}).samples.empty());
  BOOST_TEST((rig.execute({good}).samples.at(0) == rig.alone(8, 20)));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
