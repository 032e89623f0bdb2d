#include "src/backend/cuda/workspace.hpp"

#include <algorithm>

#include "kernels/cuda/delta_kernels.hpp"
#include "kernels/cuda/matmul_kernels.hpp"
#include "kernels/cuda/tuning.hpp"
#include "src/backend/weight_reader.hpp"

namespace serve::detail::gpu {
namespace {

/// Hands out consecutive ranges. Without a base it only adds their sizes up.
class Ranges {
 public:
  explicit Ranges(std::byte* base) : base_(base) {}

  template <class T>
  T* take(std::int64_t count) {
    constexpr Bytes alignment = 256;
    const Bytes offset = std::exchange(used_, used_ + round_up(count * Bytes{sizeof(T)}, alignment));
    return base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + offset);
  }

  template <class T>
  RowView<T> rows(int count, int stride) {
    return {take<T>(std::int64_t{count} * stride), stride};
  }

  Bytes used() const { return used_; }

 private:
  std::byte* base_;
  Bytes used_ = 0;
};

int whole_strips(int outputs) { return padded(outputs, strip_outputs); }

int delta_net_projection(const DeltaNetShape& net) {
  return whole_strips(net.conv_channels()) + whole_strips(net.value_width()) + 2 * whole_strips(net.value_heads);
}

int widest_projection(const ModelShape& shape) {
  const AttentionShape& attention = shape.attention();
  return std::max(
      {whole_strips(attention.query_width() * (attention.gated ? 2 : 1)) + 2 * whole_strips(attention.kv_width()),
       delta_net_projection(shape.delta_net()), 2 * whole_strips(shape.mlp().intermediate)});
}

/// None if every matrix is in bf16.
std::int64_t values_to_expand(const ModelShape& shape, const CodecTable& codecs) {
  const auto is_encoded = [&](const TensorSpec& tensor) {
    return tensor.role && !is_unscaled(format_of(tensor, codecs).lowered().codec.form());
  };
  if (std::ranges::none_of(tensors_of(shape), is_encoded)) return 0;
  return std::int64_t{padded(widest_projection(shape), input_alignment)} * padded(shape.hidden, input_alignment);
}

}  // namespace

int wanted_attention_tasks(const ModelShape& shape) {
  return parts_of(tuning().attention_blocks * device().multiprocessors, shape.attention().kv_heads);
}

int task_rows(const ModelShape& shape) {
  return task_queries / (shape.attention().query_heads / shape.attention().kv_heads);
}

bool has_chunked_form(const ModelShape& shape, const CodecTable& codecs) {
  const DeltaNetShape& net = shape.delta_net();
  return net.key_size == largest_delta_head && net.value_size == largest_delta_head &&
         codecs.state().form() == Form::fp32 && codecs.state_period() == 1;
}

Workspace::Workspace(Stream& stream, const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits)
    : memory_(Memory::on_device(bytes(shape, codecs, limits))) {
  lay_out(memory_.data(), shape, codecs, limits);
  // The arrays that lie before `squares` have padding that is read.
  stream.zero(memory_.data(), reinterpret_cast<std::byte*>(squares.data) - memory_.data());
}

Bytes Workspace::bytes(const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits) {
  return Workspace().lay_out(nullptr, shape, codecs, limits);
}

Bytes Workspace::lay_out(std::byte* base, const ModelShape& shape, const CodecTable& codecs, const StepLimits& limits) {
  const AttentionShape& attention = shape.attention();
  const DeltaNetShape& net = shape.delta_net();
  Ranges ranges(base);
  const auto input = [&](int width) { return ranges.rows<BFloat16>(limits.rows, padded(width, input_alignment)); };
  normalised = input(shape.hidden);
  attended = input(attention.query_width());
  recalled = input(net.value_width());
  inner = input(shape.mlp().intermediate);
  joined = input(shape.mtp ? 2 * shape.hidden : 0);
  residual = ranges.rows<float>(limits.rows, whole_strips(shape.hidden));

  squares = ranges.rows<float>(most_thin_rows, parts_of(shape.hidden, strip_outputs));
  projected = ranges.rows<BFloat16>(limits.rows, widest_projection(shape));
  logits = ranges.rows<float>(limits.logit_rows(), whole_strips(shape.vocabulary));
  draft_log = ranges.rows<BFloat16>(limits.logged_rows * shape.recurrent_layers(), delta_net_projection(net));
  expansion_values = values_to_expand(shape, codecs);
  expansion = ranges.take<BFloat16>(expansion_values);

  // Rounding to whole tasks makes at most a third more of them than are wanted.
  const std::int64_t part_heads =
      std::int64_t{2} * wanted_attention_tasks(shape) * task_rows(shape) * attention.query_heads;
  parts = ranges.take<float>(part_heads * attention.head_size);
  part_weights = ranges.take<PartWeight>(part_heads);
  // A run is at least a chunk long, and less than one more is padding.
  const int chunk_tokens = tuning().chunk_tokens;
  const int most_chunks = has_chunked_form(shape, codecs)
                              ? std::min(2 * limits.rows / chunk_tokens, limits.rows / chunk_tokens + limits.sequences)
                              : 0;
  chunks = ranges.take<std::byte>(most_chunks * chunk_bytes(net.key_heads, net.value_heads));
  if (const SparseRead* sparse = codecs.sparse_read()) {
    const int page = sparse->budget.page;
    const std::int64_t most_filled = std::min(limits.rows, limits.rows / page + limits.sequences);
    filled_keys = ranges.take<float>(most_filled * page * attention.kv_width());
  }

  slices = ranges.rows<SliceSummary>(limits.logit_rows(), most_logit_slices);
  candidates = ranges.rows<TokenScore>(std::min(limits.logit_rows(), most_drawers), shape.vocabulary);
  drawn = ranges.take<TokenId>(limits.logit_rows());
  tables = ranges.take<std::byte>(table_bytes);
  return ranges.used();
}

}  // namespace serve::detail::gpu
