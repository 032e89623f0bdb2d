#include "kernels/kv_store.hpp"

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "src/backend/batch_checks.hpp"

namespace serve::detail {

void KvStore::lay_out(const PoolExtent& extent) {
  if (extent.block_size < 1) throw InputError(fmt::format("a block size of {} is less than 1", extent.block_size));
  if (extent.pages > 0) check_block_size(codecs_, extent.block_size);
  block_size_ = static_cast<int>(extent.block_size);
  pages_ = extent.pages;
  page_bytes_ = 0;
  first_lanes_.clear();
  lanes_.clear();
  for (int layer = 0; layer < std::ssize(shape_.layers); ++layer) {
    first_lanes_.push_back(static_cast<int>(lanes_.size()));
    if (shape_.layers[layer] != Mixer::attention) continue;
    const Bytes keys = round_up(codecs_.keys(layer).bytes(block_size_, head_size()), alignment_);
    const Bytes values = round_up(codecs_.values(layer).bytes(block_size_, head_size()), alignment_);
    for (int head = 0; head < shape_.attention.kv_heads; ++head) {
      lanes_.push_back({layer, page_bytes_, keys, keys + values});
      page_bytes_ += keys + values;
    }
  }
}

void KvStore::reserve(const PoolExtent& extent) {
  lay_out(extent);
  pages_ = 0;  // Until the addresses are there.
  // A huge page would stay resident for the sake of any one of the several pages in it.
  region_ = Region(extent.pages * page_bytes_, Region::Pages::small);
  pages_ = extent.pages;
}

void KvStore::release(PageId page) const {
  check(page);
  region_.release(number(page) * page_bytes_, page_bytes_);
}

void KvStore::check(PageId page) const { check_reserved("page", number(page), pages_); }

void KvStore::check(const Segment& segment) const {
  const PageTable& table = segment.kv;
  if (lanes_.empty()) return;
  for (const PageId page : table.pages) {
    check(page);
  }
  if (!table.lanes.empty()) {
    if (table.lanes.size() != lanes_.size()) {
      throw Error(fmt::format("{} lane tables were given for {} lanes", table.lanes.size(), lanes_.size()));
    }
    for (int lane = 0; lane < std::ssize(lanes_); ++lane) {
      check_lane(segment, lane);
    }
    return;
  }
  const Tokens tokens = segment.start + segment.count - table.dropped;
  if (std::ssize(table.pages) * block_size_ < tokens) {
    throw Error(fmt::format("{} pages do not hold {} tokens", table.pages.size(), tokens));
  }
}

void KvStore::check_lane(const Segment& segment, int lane) const {
  const std::span<const Frame> frames = segment.kv.lanes[lane].frames;
  const Tokens tokens = segment.kv.index_of(lane, segment.start + segment.count);
  if (std::ssize(frames) * block_size_ < tokens) {
    throw Error(fmt::format("the {} frames of lane {} do not hold {} tokens", frames.size(), lane, tokens));
  }
  for (const Frame& frame : frames) {
    check(frame.page);
    const bool exists = frame.lane >= 0 && frame.lane < std::ssize(lanes_);
    if (!exists || lanes_[frame.lane].frame_bytes < lanes_[lane].frame_bytes) {
      throw Error(fmt::format("lane {} does not fit in a frame of lane {}", lane, frame.lane));
    }
  }
}

}  // namespace serve::detail
