#include "src/backend/cuda/kv_editor.hpp"

#include <algorithm>

namespace serve::detail::gpu {

int DeviceKvEditor::token_bytes(const Part& part) const {
  const KvStore& layout = pool_.host_twin();
  return static_cast<int>(layout.codec(part.layer_head, part.half).bytes(1, layout.head_size()));
}

Bytes DeviceKvEditor::packed_bytes(const Part& part) const {
  return round_up(Bytes{part.count} * token_bytes(part), 16);
}

void DeviceKvEditor::read(int layer_head, KvHalf half, Tokens count, float* rows) const {
  const Part part{layer_head, half, static_cast<int>(count)};
  std::vector<std::byte> encoded(packed_bytes(part));
  {
    const std::lock_guard lock(staging_mutex_);
    std::byte* packed = Staging::room(staging_.tokens, packed_bytes(part));
    move(TokenMoves::Direction::pack, {&part, 1}, table_, packed);
    std::copy_n(packed, encoded.size(), encoded.begin());
  }
  const KvStore& layout = pool_.host_twin();
  const int size = layout.head_size();
  for (Tokens token = 0; token < count; ++token) {
    layout.codec(layer_head, half).decode(&encoded[token * token_bytes(part)], size, rows + token * size);
  }
}

void DeviceKvEditor::rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) {
  std::vector<Part> parts;
  Bytes bytes = 0;
  for (int layer_head = 0; layer_head < std::ssize(kept); ++layer_head) {
    for (const KvHalf half : {KvHalf::keys, KvHalf::values}) {
      parts.push_back({layer_head, half, static_cast<int>(kept[layer_head].size()), kept[layer_head]});
      bytes += packed_bytes(parts.back());
    }
  }
  std::byte* survivors = scratch(bytes);
  move(TokenMoves::Direction::pack, parts, table_, survivors);
  pool_.settle(stream_, vacated, to.pages);
  for (Part& part : parts) {
    part.indices = {};
  }
  move(TokenMoves::Direction::spread, parts, to, survivors);
}

void DeviceKvEditor::move(TokenMoves::Direction direction, std::span<const Part> parts, const PageTable& table,
                          std::byte* packed) const {
  if (parts.empty()) return;
  const auto blocks_of = [&](const Part& part) {
    return ceil_div(part.indices.empty() ? part.count : std::ranges::max(part.indices) + 1, pool_.block_size());
  };
  Bytes frame_count = 0;
  Bytes index_count = 0;
  for (const Part& part : parts) {
    frame_count += blocks_of(part);
    index_count += std::ssize(part.indices);
  }
  const auto bytes = parts.size() * sizeof(TokenMove) + frame_count * sizeof(Bytes) + index_count * sizeof(int);
  auto* moves = reinterpret_cast<TokenMove*>(Staging::room(staging_.tables, static_cast<Bytes>(bytes)));
  auto* frames = reinterpret_cast<Bytes*>(moves + parts.size());
  auto* indices = reinterpret_cast<int*>(frames + frame_count);

  const KvStore& layout = pool_.host_twin();
  for (TokenMove* next = moves; const Part& part : parts) {
    *next++ = {frames, part.indices.empty() ? nullptr : indices, packed, part.count, token_bytes(part)};
    indices = std::ranges::copy(part.indices, indices).out;
    packed += packed_bytes(part);
    const Bytes within_frame = part.half == KvHalf::values ? layout.key_bytes(part.layer_head) : 0;
    for (Tokens block = 0, blocks = blocks_of(part); block < blocks; ++block) {
      const Frame frame = table.layer_heads.empty() ? Frame{table.pages[block], part.layer_head}
                                                    : table.layer_heads[part.layer_head].frames[block];
      *frames++ = pool_.offset(frame.page) + layout.offset_of(frame.layer_head) + within_frame;
    }
  }
  move_tokens(stream_, {moves, pool_.pages(), pool_.block_size(), direction}, static_cast<int>(parts.size()),
              std::ranges::max(parts, {}, &Part::count).count);
  stream_.finish();
}

}  // namespace serve::detail::gpu
