#pragma once
// Where pages, slots and saved states lie in one range of device memory. It only does the arithmetic.
//
// The engine counts bytes and lets any kind grow into what another gives up, while kernels want each thing in one
// piece. So pages are packed from the bottom and saved states from the top, slots lie between them, and when a boundary
// has to move, what is in its way is copied elsewhere. That happens only in a full pool, and a copy of a whole state
// takes about as long as one sequence's share of a decoding step.

#include <vector>

#include <serve/core/batch.hpp>

namespace serve::detail::gpu {

/// The distance from one to the next, for each kind.
struct Strides {
  Bytes page = 0;
  Bytes slot = 0;
  Bytes saved_state = 0;
};

/// Moves have to be made in order, and before anything is written to a new place.
struct Move {
  Bytes to;
  Bytes from;
  Bytes size;
};

class Arena {
 public:
  Arena() = default;
  /// Whatever takes up to `room` together will fit.
  Arena(Strides strides, Bytes room);

  /// Slots lie on a grid of their own, so up to one is lost at each boundary.
  static Bytes size_for(Strides strides, Bytes room) { return room + 2 * strides.slot; }
  Bytes size() const { return size_; }

  /// Forgets what the batch vacates, and finds a place for whatever it names for the first time.
  /// Throws Error if that does not fit. The moves last until the next call.
  const std::vector<Move>& settle(const Batch& batch);
  /// The same for some pages, between two steps.
  const std::vector<Move>& settle(const Vacated& vacated, std::span<const PageId> pages);

  /// A page's offset is this times its stride.
  int cell(PageId page) const { return pages_.cell_of[number(page)]; }
  bool has_place(const PoolItem& item) const;
  Bytes offset(PageId page) const { return offset(pages_, cell(page)); }
  Bytes offset(SlotId slot) const { return offset(slots_, slots_.cell_of[number(slot)]); }
  Bytes offset(SavedStateId saved) const { return offset(saved_, saved_.cell_of[number(saved)]); }

 private:
  static constexpr int none = -1;
  static constexpr int arriving = -2;

  struct Kind {
    Bytes stride = 0;
    std::vector<int> cell_of;   ///< By id.
    std::vector<int> id_in;     ///< By cell. For the packed kinds it has no gaps between steps.
    std::vector<int> gaps;      ///< Cells that this step has vacated.
    std::vector<int> arrivals;  ///< Ids that have no cell yet.

    void vacate(int id);
    void name(int id);
    void put(int id, int cell);
  };

  Bytes offset(const Kind& kind, int cell) const;
  void move(Kind& kind, int id, int cell);
  void forget(const Vacated& vacated);
  const std::vector<Move>& place_arrivals();
  void pack(Kind& kind);
  void place_slots();

  Bytes size_ = 0;
  Kind pages_;
  Kind slots_;
  Kind saved_;
  std::vector<Move> moves_;
};

}  // namespace serve::detail::gpu
