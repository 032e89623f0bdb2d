// The arena under the engine's own pool: whatever that grants by count has a place, and keeps its contents.

#include <map>
#include <random>

#include <serve/core/error.hpp>
#include <serve/memory/pool.hpp>

#include "src/backend/cuda/pool.hpp"
#include "tests/support/support.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(arena)

using detail::gpu::Arena;
using detail::gpu::Strides;

/// Things of one kind that are in use, each filled with a mark of its own.
template <class Id>
struct Marked {
  detail::Ids<Id>& ids;
  Bytes size;
  std::map<Id, int> marks;  ///< 0 until it has been written.

  void change(std::mt19937& draw, const detail::Pool& pool, unsigned appetite) {
    for (auto count = draw() % 4; count > 0 && !marks.empty(); --count) {
      const auto victim = std::next(marks.begin(), draw() % marks.size());
      ids.give_back(victim->first);
      marks.erase(victim);
    }
    for (auto count = draw() % appetite; count > 0 && pool.free() >= size; --count) {
      marks[ids.take()] = 0;
    }
  }

  bool intact(std::vector<int>& memory, const std::function<Bytes(Id)>& offset, int& next_mark) {
    bool all = true;
    for (auto& [id, mark] : marks) {
      BOOST_REQUIRE(offset(id) >= 0 && offset(id) + size <= std::ssize(memory));
      if (mark == 0) std::fill_n(&memory[offset(id)], size, mark = ++next_mark);
      all = all && std::count(&memory[offset(id)], &memory[offset(id)] + size, mark) == size;
    }
    return all;
  }
};

BOOST_AUTO_TEST_CASE(contents_survive_as_the_kinds_take_each_others_room) {
  for (const Strides strides : {Strides{3, 20, 20}, Strides{2, 31, 7}, Strides{16, 5, 9}}) {
    constexpr Bytes budget = 300;
    std::mt19937 draw(strides.page);
    detail::Pool pool({16, budget, strides.page, strides.slot, strides.saved_state});
    Marked<PageId> pages{pool.pages, strides.page};
    Marked<SlotId> slots{pool.slots, strides.slot};
    Marked<SavedStateId> saved{pool.saved_states, strides.saved_state};
    Arena arena(strides, budget);
    std::vector<int> memory(arena.size());
    int next_mark = 0;
    std::size_t moves = 0;
    for (int step = 0; step < 2000; ++step) {
      const int hungry = step / 50 % 3;
      slots.change(draw, pool, hungry == 0 ? 9 : 3);
      saved.change(draw, pool, hungry == 1 ? 9 : 3);
      pages.change(draw, pool, hungry == 2 ? 30 : 3);
      if (slots.marks.empty()) continue;

      Batch batch;
      pool.collect(batch.vacated);
      std::vector<PageId> table;
      for (const auto& [page, mark] : pages.marks) {
        table.push_back(page);
      }
      for (const auto& [slot, mark] : slots.marks) {
        batch.segments.push_back({.kv = {table}, .state = {slot}});
      }
      for (const auto& [id, mark] : saved.marks) {
        batch.segments.push_back({.state = {.slot = slots.marks.begin()->first, .save = id}});
      }
      for (const detail::gpu::Move& move : arena.settle(batch)) {
        std::copy_n(&memory.at(move.from), move.size, &memory.at(move.to));
        ++moves;
      }
      for (int check = 0; check < 2; ++check) {  // The second sees what a newcomer has overwritten.
        BOOST_REQUIRE(pages.intact(memory, [&](PageId id) { return arena.cell(id) * strides.page; }, next_mark));
        BOOST_REQUIRE(slots.intact(memory, [&](SlotId id) { return arena.offset(id); }, next_mark));
        BOOST_REQUIRE(saved.intact(memory, [&](SavedStateId id) { return arena.offset(id); }, next_mark));
      }
    }
    BOOST_TEST(moves > 100);
  }
}

BOOST_AUTO_TEST_CASE(more_than_the_budget_is_an_error) {
  Arena arena({.page = 4}, 8);
  const std::vector pages{PageId{0}, PageId{7}, PageId{3}};
  BOOST_CHECK_THROW(arena.settle({{{.kv = {pages}}}}), Error);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
