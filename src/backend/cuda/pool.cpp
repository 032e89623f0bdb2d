#include "src/backend/cuda/pool.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "kernels/cuda/refusals.hpp"
#include "kernels/memory.hpp"

namespace serve::detail::gpu {
namespace {

constexpr Bytes load_bytes = 16;
constexpr Bytes line_bytes = 128;

/// Kernels that were compiled for one codec also serve it beside plain bf16.
CacheFormat cache_kernels(const AnyCodec& keys, const AnyCodec& values) {
  if (keys.form() == Form::fp32 || values.form() == Form::fp32) refuse("attend in fp32: its products are in bf16");
  const AnyCodec& key_codec = keys.form() == Form::bf16 ? values : keys;
  const AnyCodec& value_codec = values.form() == Form::bf16 ? keys : values;
  const auto& caches = device_codecs().caches;
  const auto found = caches.find({key_codec.type(), value_codec.type()});
  if (found != caches.end()) return {{}, found->second, key_codec.object(), value_codec.object()};
  if (key_codec.type() == value_codec.type()) refuse_uncompiled(key_codec, "keys or values");
  refuse("keep a layer's keys and values in two types of codec, unless one scheme names both in set_keys_and_values");
}

SparseKernels sparse_kernels_of(const SparseRead& sparse, const AttentionShape& shape) {
  const auto found = device_codecs().sparse_reads.find(*sparse.type);
  if (found == device_codecs().sparse_reads.end()) {
    refuse(fmt::format("read sparsely by {}, for which no kernels were compiled: see docs/quantization.md",
                       sparse.policy));
  }
  const SparseLayer layer{.attention = {.query_heads = shape.query_heads,
                                        .kv_heads = shape.kv_heads,
                                        .head_size = shape.head_size,
                                        .cache = {.block_size = sparse.budget.page}},
                          .summary_values = sparse.summary_values(shape.head_size)};
  if (const std::size_t bytes = std::max(layer.summarising_bytes(), layer.scoring_bytes()); bytes > most_shared_bytes) {
    refuse(fmt::format("read sparsely by {}: a page's keys or a KV head's probes take {} KiB in fp32, and may have {}",
                       sparse.policy, ceil_div(static_cast<Bytes>(bytes), 1024), most_shared_bytes / 1024));
  }
  return found->second;
}

StateFormat state_format(const DeltaNetShape& net, const AnyCodec& chosen, int recent_bytes) {
  StateFormat format{chosen};
  if (chosen.form() == Form::fp32) format.codec = ColumnRun<Fp32Codec>{};
  if (chosen.form() == Form::bf16) format.codec = ColumnRun<Bf16Codec>{};
  const auto found = device_codecs().states.find(format.codec.type());
  if (found == device_codecs().states.end()) refuse_uncompiled(chosen, "recurrent states");
  format.kernels = found->second;
  format.matrix_bytes = static_cast<int>(round_up(format.codec.bytes(net.key_size, net.value_size), load_bytes));
  format.record_bytes = static_cast<int>(round_up<Bytes>(format.matrix_bytes + recent_bytes, line_bytes));
  return format;
}

}  // namespace

PoolFormat::PoolFormat(const ModelShape& shape, const CodecTable& codecs, Tokens block_size)
    : caches(shape.layers.size()) {
  link_shipped_codecs();
  const Footprint counted = footprint(shape, codecs, block_size);
  if (const std::optional<KvWindow>& window = codecs.kv_window()) ring_tokens = window->capacity();
  lay_out_pages(shape, codecs, block_size);
  if (shape.hybrid()) lay_out_records(shape, codecs);
  strides.slot = rings_bytes + Bytes{records} * live.record_bytes;
  strides.saved_state = rings_bytes + Bytes{records} * saved.record_bytes;
  const auto ratio = [](Bytes stride, Bytes size) { return size > 0 ? static_cast<double>(stride) / size : 1; };
  overhead = std::max({ratio(strides.page, counted.page), ratio(strides.slot, counted.slot),
                       ratio(strides.saved_state, counted.saved_state)});
}

void PoolFormat::lay_out_pages(const ModelShape& shape, const CodecTable& codecs, Tokens block_size) {
  const KvStore pages(shape, codecs, block_size, load_bytes);
  strides.page = pages.page_bytes();
  const int size = shape.attention().head_size;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    if (shape.layers[layer].is_recurrent()) continue;
    caches[layer] = cache_kernels(codecs.keys(layer), codecs.values(layer));
    PagedCache& cache = caches[layer].cache;
    const auto half_at = [&](Bytes offset, const AnyCodec& codec) {
      return CacheHalf{offset, static_cast<int>(codec.bytes(1, size)), codec.form() == Form::bf16};
    };
    const int layer_head = pages.first_layer_head(layer);
    layer_of_head.resize(layer_head + shape.attention().kv_heads, layer);
    cache.block_size = static_cast<int>(block_size);
    cache.frame_bytes = pages.frame_bytes(layer_head);
    cache.keys = half_at(pages.offset_of(layer_head), codecs.keys(layer));
    cache.values = half_at(pages.offset_of(layer_head) + pages.key_bytes(layer_head), codecs.values(layer));
    if (const SparseRead* sparse = caches[layer].sparse = codecs.sparse_read(layer)) {
      if (block_size != sparse->budget.page) {
        refuse(fmt::format("read sparsely with several pages in a block: give --block-size {}", sparse->budget.page));
      }
      caches[layer].sparse_kernels = sparse_kernels_of(*sparse, shape.attention());
    }
    caches[layer].rings_offset = rings_bytes;
    rings_bytes +=
        round_up(Bytes{2} * shape.attention().kv_heads * ring_tokens * size * Bytes{sizeof(BFloat16)}, line_bytes);
  }
}

void PoolFormat::lay_out_records(const ModelShape& shape, const CodecTable& codecs) {
  const DeltaNetShape& net = shape.delta_net();
  if (codecs.conv_window().form() != Form::bf16) refuse("keep the convolution's inputs in anything but bf16");
  records = shape.recurrent_layers() * net.value_heads;
  period = codecs.state_period();
  recent_bytes = window_tokens * (2 * net.key_size + net.value_size) * static_cast<int>(sizeof(BFloat16)) +
                 (period - 1) * update_floats(net.key_size, net.value_size) * static_cast<int>(sizeof(float));
  live = state_format(net, codecs.state(), recent_bytes);
  saved = state_format(net, codecs.saved_state().value_or(codecs.state()), recent_bytes);
  if (live.kernels.stepwise == nullptr) {
    refuse(fmt::format("keep a live state in tiles of {} x {}: they must be one column wide, and divide {} rows",
                       live.codec.rows(), live.codec.cols(), thread_state_rows));
  }
  if (codecs.saved_state()) recoding_bytes = Bytes{records} * net.key_size * net.value_size * Bytes{sizeof(float)};
}

Pool::Pool(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& extent)
    : net_(shape.delta_net()),
      extent_(extent),
      format_(shape, codecs, extent.block_size),
      host_twin_(shape, codecs, extent.block_size, load_bytes) {
  const Strides& strides = format_.strides;
  const Bytes everything =
      extent.pages * strides.page + extent.slots * strides.slot + extent.saved_states * strides.saved_state;
  const auto budget = static_cast<Bytes>(std::ceil(static_cast<double>(extent.budget) * format_.overhead));
  arena_ = Arena(strides, round_up(std::min(everything, budget), line_bytes));
  memory_ = Memory::on_device(arena_.size());
  recoding_ = Memory::on_device(format_.recoding_bytes);
  std::vector<int> layers;
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    if (shape.layers[layer].is_recurrent()) layers.push_back(layer);
  }
  state_layers_ = Memory::copy_of(layers.data(), std::ssize(layers) * Bytes{sizeof(int)});
}

void Pool::carry_out(Stream& stream, const std::vector<Move>& moves) {
  for (const Move& move : moves) {
    stream.copy(memory_.data() + move.to, memory_.data() + move.from, move.size);
  }
}

void Pool::settle(Stream& stream, const Vacated& vacated, std::span<const PageId> pages) {
  carry_out(stream, arena_.settle(vacated, pages));
}

void Pool::settle(Stream& stream, const Batch& batch) { carry_out(stream, arena_.settle(batch)); }

Bytes Pool::size_of(const PoolItem& item) const {
  const Strides& strides = format_.strides;
  return std::array{strides.page, strides.slot, strides.saved_state}[item.index()];
}

std::byte* Pool::address_of(const PoolItem& item) const {
  if (size_of(item) == 0) return memory_.data();
  if (!arena_.has_place(item)) throw Error("a page or state that no batch has written cannot be copied out");
  return memory_.data() + std::visit([&](auto id) { return arena_.offset(id); }, item);
}

void Pool::restore_states(Stream& stream, const Batch& batch) {
  for (const Segment& segment : batch.segments) {
    const StateUse& use = segment.state;
    if (format_.strides.slot == 0 || !use.admitted || !use.restore) continue;
    copy_state(stream, state(use.slot), format_.live, state(*use.restore), format_.saved, segment.start - 1);
  }
}

void Pool::save_states(Stream& stream, const Batch& batch, std::span<const int> sample_counts) {
  for (const Segment& segment : batch.segments) {
    const StateUse& use = segment.state;
    if (format_.strides.slot == 0 || !use.save) continue;
    const Tokens kept =
        segment.drafts > 0 ? segment.kept(sample_counts[&segment - batch.segments.data()]) : segment.count;
    copy_state(stream, state(*use.save), format_.saved, state(use.slot), format_.live, segment.start + kept - 1);
  }
}

void Pool::copy_state(Stream& stream, std::byte* to, const StateFormat& to_format, std::byte* from,
                      const StateFormat& from_format, Tokens position) {
  if (format_.recoding_bytes == 0) return stream.copy(to, from, format_.strides.slot);
  if (format_.rings_bytes > 0) stream.copy(to, from, format_.rings_bytes);
  to += format_.rings_bytes;
  from += format_.rings_bytes;
  const auto matrices = [&](std::byte* state, const StateFormat& format) {
    return StateMatrices{.state = state,
                         .record_bytes = format.record_bytes,
                         .records = format_.records,
                         .value_heads = net_.value_heads,
                         .key_size = net_.key_size,
                         .value_size = net_.value_size,
                         .layers = state_layers_.data<int>(),
                         .position = static_cast<int>(position),
                         .values = recoding_.data<float>()};
  };
  from_format.kernels.decode(stream, from_format.codec.object(), matrices(from, from_format));
  to_format.kernels.encode(stream, to_format.codec.object(), matrices(to, to_format));
  stream.copy_rows(to + to_format.matrix_bytes, to_format.record_bytes, from + from_format.matrix_bytes,
                   from_format.record_bytes, format_.recent_bytes, format_.records);
}

}  // namespace serve::detail::gpu
