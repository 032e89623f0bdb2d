#include <array>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/backend/cuda/pool.hpp"

namespace serve::detail::gpu {
namespace {

[[noreturn]] void refuse_overflow() {
  throw Error("the batch names more pages and states than the pool's budget holds");
}

}  // namespace

void Arena::Kind::vacate(int id) {
  if (id < 0 || id >= std::ssize(cell_of) || cell_of[id] == none) return;
  gaps.push_back(cell_of[id]);
  id_in[cell_of[id]] = none;
  cell_of[id] = none;
}

void Arena::Kind::name(int id) {
  if (id < 0) throw Error(fmt::format("the batch names a page or state {}", id));
  if (id >= std::ssize(cell_of)) cell_of.resize(id + 1, none);
  if (cell_of[id] != none) return;
  cell_of[id] = arriving;
  arrivals.push_back(id);
}

void Arena::Kind::put(int id, int cell) {
  if (cell >= std::ssize(id_in)) id_in.resize(cell + 1, none);
  cell_of[id] = cell;
  id_in[cell] = id;
}

Arena::Arena(Strides strides, Bytes room)
    : size_(size_for(strides, room)), pages_{strides.page}, slots_{strides.slot}, saved_{strides.saved_state} {}

void Arena::forget(const Vacated& vacated) {
  for (const PageId page : vacated.pages) {
    pages_.vacate(number(page));
  }
  for (const SlotId slot : vacated.slots) {
    slots_.vacate(number(slot));
  }
  for (const SavedStateId saved : vacated.saved_states) {
    saved_.vacate(number(saved));
  }
}

const std::vector<Move>& Arena::settle(const Vacated& vacated, std::span<const PageId> pages) {
  forget(vacated);
  for (const PageId page : pages) {
    pages_.name(number(page));
  }
  return place_arrivals();
}

bool Arena::has_place(const PoolItem& item) const {
  const std::vector<int>& cells = std::array{&pages_, &slots_, &saved_}[item.index()]->cell_of;
  const int id = id_of(item);
  return id < std::ssize(cells) && cells[id] != none;
}

const std::vector<Move>& Arena::settle(const Batch& batch) {
  forget(batch.vacated);
  for (const Copy& copy : batch.copies) {
    Kind& kind = *std::array{&pages_, &slots_, &saved_}[copy.item.index()];
    if (copy.direction == Copy::Direction::out || kind.stride == 0) continue;
    kind.name(id_of(copy.item));
  }
  for (const Segment& segment : batch.segments) {
    for (const PageId page : segment.kv.pages) {
      pages_.name(number(page));
    }
    if (slots_.stride == 0) continue;
    slots_.name(number(segment.state.slot));
    for (const std::optional<SavedStateId>& saved : {segment.state.restore, segment.state.save}) {
      if (saved) saved_.name(number(*saved));
    }
  }
  return place_arrivals();
}

const std::vector<Move>& Arena::place_arrivals() {
  moves_.clear();
  // The packed kinds move only within what they held, so they disturb no slot; then the slots leave what those now
  // hold.
  pack(pages_);
  pack(saved_);
  if (std::ssize(pages_.id_in) * pages_.stride + std::ssize(saved_.id_in) * saved_.stride > size_) refuse_overflow();
  if (slots_.stride > 0) place_slots();
  return moves_;
}

Bytes Arena::offset(const Kind& kind, int cell) const {
  return &kind == &saved_ ? size_ - (cell + 1) * kind.stride : cell * kind.stride;
}

void Arena::move(Kind& kind, int id, int cell) {
  moves_.push_back({offset(kind, cell), offset(kind, kind.cell_of[id]), kind.stride});
  kind.id_in[kind.cell_of[id]] = none;
  kind.put(id, cell);
}

void Arena::pack(Kind& kind) {
  const auto cells = static_cast<int>(kind.id_in.size() - kind.gaps.size() + kind.arrivals.size());
  int last = static_cast<int>(kind.id_in.size()) - 1;
  for (const int gap : kind.gaps) {
    if (gap >= cells) continue;
    if (!kind.arrivals.empty()) {
      kind.put(kind.arrivals.back(), gap);
      kind.arrivals.pop_back();
      continue;
    }
    while (kind.id_in[last] == none) {
      --last;
    }
    move(kind, kind.id_in[last], gap);
  }
  for (const int id : kind.arrivals) {
    kind.put(id, static_cast<int>(kind.id_in.size()));
  }
  kind.id_in.resize(cells);
  kind.gaps.clear();
  kind.arrivals.clear();
}

/// A slot takes the highest free cell, as pages are the kind that grows most often.
void Arena::place_slots() {
  const auto first = static_cast<int>(ceil_div(std::ssize(pages_.id_in) * pages_.stride, slots_.stride));
  const auto end = static_cast<int>((size_ - std::ssize(saved_.id_in) * saved_.stride) / slots_.stride);
  int next = end;
  const auto free_cell = [&] {
    do {
      if (--next < first) refuse_overflow();
    } while (next < std::ssize(slots_.id_in) && slots_.id_in[next] != none);
    return next;
  };
  for (int id = 0; id < std::ssize(slots_.cell_of); ++id) {
    const int cell = slots_.cell_of[id];
    if (cell == arriving) slots_.put(id, free_cell());
    if (cell >= 0 && (cell < first || cell >= end)) move(slots_, id, free_cell());
  }
  slots_.gaps.clear();
  slots_.arrivals.clear();
}

}  // namespace serve::detail::gpu
