#include "src/backend/cuda/kv_editor.hpp"

#include <algorithm>
#include <cstring>

namespace serve::detail::gpu {

DeviceKvEditor::DeviceKvEditor(Pool& pool, Stream& stream, ThreadPool& threads, Memory& staging, const PageTable& table)
    : pool_(pool),
      stream_(stream),
      staging_(staging),
      memory_(pool.extent().pages * pool.format().strides.page, Region::Pages::small),
      copy_(pool.host_twin()),
      host_(copy_, threads, table, [](const Vacated&) {}) {
  copy_.place_at(memory_.data());
  transfer(table.pages, Direction::to_host);
}

void DeviceKvEditor::rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) {
  host_.rewrite(kept, to, vacated);
  pool_.settle(stream_, vacated, to.pages);
  transfer(to.pages, Direction::to_device);
}

void DeviceKvEditor::transfer(std::span<const PageId> pages, Direction direction) {
  constexpr Bytes wanted_staging = Bytes{16} << 20;
  const Bytes size = pool_.format().strides.page;
  if (staging_.size() < size) staging_ = Memory::pinned(std::max(size, wanted_staging));
  while (!pages.empty()) {
    const std::span<const PageId> some = pages.first(std::min(std::ssize(pages), staging_.size() / size));
    pages = pages.subspan(some.size());
    for (std::byte* staged = staging_.data(); const PageId page : some) {
      std::byte* on_device = pool_.pages() + pool_.offset(page);
      if (direction == Direction::to_device) {
        stream_.copy(on_device, std::memcpy(staged, copy_.page(page), size), size);
      } else {
        stream_.copy(staged, on_device, size);
      }
      staged += size;
    }
    stream_.finish();
    for (std::size_t i = 0; direction == Direction::to_host && i < some.size(); ++i) {
      std::memcpy(copy_.page(some[i]), staging_.data() + i * size, size);
    }
  }
}

}  // namespace serve::detail::gpu
