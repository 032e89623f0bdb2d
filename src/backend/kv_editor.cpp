#include "src/backend/kv_editor.hpp"

#include <cstring>

namespace serve::detail {
namespace {

/// One half of a lane. A token's band is in one piece, or if it is transposed, in one for each value.
class LaneHalf {
 public:
  LaneHalf(const KvStore& store, const PageTable& table, int lane, KvHalf half)
      : store_(store),
        table_(table),
        lane_(lane),
        half_(half),
        band_bytes_(store.codec(lane, half).bytes(1, store.head_size())),
        transposed_(half == KvHalf::keys && store.is_transposed(store.codec(lane, half))) {}

  Bytes band_bytes() const { return band_bytes_; }

  void get(Tokens index, std::byte* band) const {
    for_each_piece(index, [&](std::byte* piece, Bytes offset, auto size) { std::memcpy(band + offset, piece, size); });
  }

  void put(Tokens index, const std::byte* band) const {
    for_each_piece(index, [&](std::byte* piece, Bytes offset, auto size) { std::memcpy(piece, band + offset, size); });
  }

 private:
  template <class Copy>
  void for_each_piece(Tokens index, const Copy& copy) const {
    const KvPlace place = store_.place(table_, lane_, index);
    std::byte* frame = half_ == KvHalf::keys ? place.keys : place.values;
    if (!transposed_) return copy(frame + place.token * band_bytes_, 0, band_bytes_);
    const auto in_pieces_of = [&, values = store_.head_size(), tokens = store_.block_size()](auto size) {
      for (Bytes value = 0; value < values; ++value) {
        copy(frame + (value * tokens + place.token) * size, value * size, size);
      }
    };
    // As constants, the sizes make each copy one instruction.
    if (band_bytes_ == Bytes{2} * store_.head_size()) return in_pieces_of(std::integral_constant<Bytes, 2>{});
    in_pieces_of(std::integral_constant<Bytes, 4>{});
  }

  const KvStore& store_;
  const PageTable& table_;
  int lane_;
  KvHalf half_;
  Bytes band_bytes_;
  bool transposed_;
};

}  // namespace

void HostKvEditor::read(int lane, KvHalf half, Tokens count, float* rows) const {
  const LaneHalf stored(store_, table_, lane, half);
  Scratch<std::byte> scratch;
  std::byte* band = scratch.take(stored.band_bytes());
  for (Tokens index = 0; index < count; ++index) {
    stored.get(index, band);
    store_.codec(lane, half).decode(band, store_.head_size(), rows + index * store_.head_size());
  }
}

void HostKvEditor::rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) {
  std::vector<Scratch<std::byte>> survivors(2 * kept.size());
  const auto half_of = [&](const PageTable& table, int task) {
    return LaneHalf(store_, table, task / 2, task % 2 == 0 ? KvHalf::keys : KvHalf::values);
  };
  threads_.for_each(static_cast<int>(survivors.size()), [&](int task, int) {
    const LaneHalf source = half_of(table_, task);
    std::byte* band = survivors[task].take(std::ssize(kept[task / 2]) * source.band_bytes());
    for (const int index : kept[task / 2]) {
      source.get(index, band);
      band += source.band_bytes();
    }
  });
  vacate_(vacated);
  threads_.for_each(static_cast<int>(survivors.size()), [&](int task, int) {
    const LaneHalf target = half_of(to, task);
    for (Tokens index = 0; index < std::ssize(kept[task / 2]); ++index) {
      target.put(index, survivors[task].data() + index * target.band_bytes());
    }
  });
}

}  // namespace serve::detail
