#pragma once
// Where keys and values lie in host memory. Each half of a frame has its codec's bands one after another, unless the
// kernels ask for keys to be transposed.

#include <vector>

#include <serve/engine/backend.hpp>

#include "kernels/memory.hpp"

namespace serve::detail {

/// A token's place: the keys and the values of its frame, and its number among that frame's tokens.
struct KvPlace {
  std::byte* keys;
  std::byte* values;
  int token;
};

class KvStore {
 public:
  /// Each half of a frame is padded to a multiple of `alignment`.
  KvStore(const ModelShape& shape, const CodecTable& codecs, Bytes alignment = 1)
      : shape_(shape), codecs_(codecs), alignment_(alignment) {}

  /// Enough for check() and for sizes and offsets, with no memory.
  void lay_out(const PoolExtent& extent);
  void reserve(const PoolExtent& extent);
  void release(PageId page) const;
  /// Throws Error unless the segment's tables name existing frames of the right size, and enough of them.
  void check(const Segment& segment) const;

  int block_size() const { return block_size_; }
  int first_lane(int layer) const { return first_lanes_[layer]; }
  int lanes() const { return static_cast<int>(lanes_.size()); }
  int head_size() const { return shape_.attention.head_size; }
  const AnyCodec& codec(int lane, KvHalf half) const {
    return half == KvHalf::keys ? codecs_.keys(lanes_[lane].layer) : codecs_.values(lanes_[lane].layer);
  }

  /// From now on, keys in fp32 or bf16 are [dimension][token] within their frame, unless there is a KvWindow.
  void transpose_float_keys() { transposes_ = !codecs_.kv_window(); }
  bool is_transposed(const AnyCodec& keys) const {
    return transposes_ && (keys.form() == Form::fp32 || keys.form() == Form::bf16);
  }

  std::byte* page(PageId id) const { return region_.data() + number(id) * page_bytes_; }
  /// Of a lane's frame, within a page.
  Bytes offset_of(int lane) const { return lanes_[lane].offset; }
  /// Of a frame's first half, which its values follow.
  Bytes key_bytes(int lane) const { return lanes_[lane].key_bytes; }
  Bytes frame_bytes(int lane) const { return lanes_[lane].frame_bytes; }
  Bytes page_bytes() const { return page_bytes_; }

  /// Of the lane's token number `index`.
  KvPlace place(const PageTable& table, int lane, Tokens index) const {
    const Tokens block = index / block_size_;
    const Frame frame = table.lanes.empty() ? Frame{table.pages[block], lane} : table.lanes[lane].frames[block];
    std::byte* keys = page(frame.page) + offset_of(frame.lane);
    return {keys, keys + lanes_[lane].key_bytes, static_cast<int>(index % block_size_)};
  }

 private:
  struct Lane {
    int layer;
    Bytes offset;
    Bytes key_bytes;
    Bytes frame_bytes;
  };

  void check(PageId page) const;
  void check_lane(const Segment& segment, int lane) const;

  const ModelShape& shape_;
  const CodecTable& codecs_;
  Bytes alignment_;
  bool transposes_ = false;
  int block_size_ = 1;
  std::int64_t pages_ = 0;
  Bytes page_bytes_ = 0;
  std::vector<int> first_lanes_;  ///< By layer.
  std::vector<Lane> lanes_;
  Region region_;
};

}  // namespace serve::detail
