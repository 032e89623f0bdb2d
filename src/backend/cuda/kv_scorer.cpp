#include <algorithm>
#include <cstring>

#include "src/backend/cuda/kv_editor.hpp"

namespace serve::detail::gpu {

/// One call's hold on the stream and the scratch.
class DeviceKvEditor::Calculation {
 public:
  /// `travelling` covers what is sent and received, and `kept` what stays on the device beside the rows.
  Calculation(const DeviceKvEditor& editor, const Rows& rows, Bytes travelling, Bytes kept)
      : editor_(editor),
        lock_(editor.staging_mutex_),
        part_{rows.layer_head, rows.half, rows.count},
        width_(editor.pool_.host_twin().head_size()),
        pinned_(Staging::room(editor.staging_.operands, travelling + padding)),
        scratch_(
            editor.scratch(editor.packed_bytes(part_) + floats(rows.count, width_) + travelling + kept + padding)) {}

  static Bytes floats(std::int64_t height, std::int64_t width = 1) { return height * width * Bytes{sizeof(float)}; }

  Floats decode_rows() {
    const PoolFormat& pool = editor_.pool_.format();
    const CacheFormat& format = pool.caches[pool.layer_of_head[part_.layer_head]];
    std::byte* packed = take(scratch_, editor_.packed_bytes(part_));
    editor_.move(TokenMoves::Direction::pack, {&part_, 1}, editor_.table_, packed);
    const Floats rows = matrix(part_.count, width_);
    if (part_.half == KvHalf::keys) {
      format.kernels.decode_keys(editor_.stream_, {packed, format.cache.keys, rows}, format.key_codec);
    } else {
      format.kernels.decode_values(editor_.stream_, {packed, format.cache.values, rows}, format.value_codec);
    }
    return rows;
  }

  Floats matrix(int height, int width) {
    return {reinterpret_cast<float*>(take(scratch_, floats(height, width))), height, width};
  }

  template <class T>
  T* send(std::span<const T> values) {
    const auto size = static_cast<Bytes>(values.size_bytes());
    std::byte* staged = take(pinned_, size);
    std::byte* sent = take(scratch_, size);
    std::ranges::copy(std::as_bytes(values), staged);
    if (size > 0) editor_.stream_.copy(sent, staged, size);
    return reinterpret_cast<T*>(sent);
  }

  Floats send(const FloatMatrix& values) {
    const FloatMatrix dense = values.clone();
    return {send<float>({dense[0], dense[dense.height()]}), dense.height(), dense.width()};
  }

  /// `enqueue` has a kernel write the results straight to the host.
  template <class T>
  std::vector<T> receive(int count, const auto& enqueue) {
    auto* results = reinterpret_cast<T*>(take(pinned_, count * Bytes{sizeof(T)}));
    enqueue(results);
    editor_.stream_.finish();
    return {results, results + count};
  }

 private:
  static constexpr Bytes alignment = 16;
  static constexpr Bytes padding = 8 * alignment;  // No call takes as many ranges.

  static std::byte* take(std::byte*& next, Bytes size) { return std::exchange(next, next + round_up(size, alignment)); }

  const DeviceKvEditor& editor_;
  std::lock_guard<std::mutex> lock_;
  Part part_;
  int width_;
  std::byte* pinned_;
  std::byte* scratch_;
};

std::vector<float> DeviceKvEditor::squared_norms(const Rows& rows) const {
  Calculation work(*this, rows, Calculation::floats(rows.count), 0);
  const Floats decoded = work.decode_rows();
  return work.receive<float>(rows.count,
                             [&](float* results) { dot_rows(stream_, decoded, decoded, nullptr, results); });
}

std::vector<float> DeviceKvEditor::weighted_sum(const Rows& rows, std::span<const float> weights) const {
  Calculation work(*this, rows, Calculation::floats(rows.count + largest_head), 0);
  const Floats decoded = work.decode_rows();
  const float* factors = work.send(weights);
  return work.receive<float>(decoded.width, [&](float* sum) { add_up_rows(stream_, decoded, factors, sum); });
}

std::vector<float> DeviceKvEditor::projections(const Rows& rows, std::span<const float> linear,
                                               const FloatMatrix& quadratic) const {
  const int side = quadratic.height();
  Calculation work(*this, rows, Calculation::floats(rows.count + std::ssize(linear)) + Calculation::floats(side, side),
                   Calculation::floats(rows.count, side));
  const Floats decoded = work.decode_rows();
  Floats spread;
  if (side > 0) {
    spread = work.matrix(rows.count, side);
    multiply_by_rows(stream_, decoded, work.send(quadratic), spread);
  }
  const float* common = work.send(linear);
  return work.receive<float>(rows.count, [&](float* results) { dot_rows(stream_, decoded, spread, common, results); });
}

std::vector<float> DeviceKvEditor::attention_sums(const Rows& rows, const FloatMatrix& queries,
                                                  std::span<const int> seen) const {
  Calculation work(*this, rows,
                   Calculation::floats(queries.height(), queries.width() + 1) + Calculation::floats(rows.count),
                   Calculation::floats(queries.height(), rows.count));
  const Floats keys = work.decode_rows();
  const Floats weights = work.matrix(queries.height(), rows.count);
  multiply_by_rows(stream_, work.send(queries), keys, weights);
  softmax_rows(stream_, weights, work.send(seen));
  return work.receive<float>(rows.count, [&](float* sums) { add_up_rows(stream_, weights, nullptr, sums); });
}

std::vector<std::uint64_t> DeviceKvEditor::cutoffs(std::span<const std::vector<std::uint64_t>> lists,
                                                   Tokens count) const {
  std::vector<std::uint64_t> ranks;
  std::vector<int> starts{0};
  for (const std::vector<std::uint64_t>& list : lists) {
    ranks.insert(ranks.end(), list.begin(), list.end());
    starts.push_back(static_cast<int>(ranks.size()));
  }
  Calculation work(*this, {}, (std::ssize(ranks) + 2 * std::ssize(starts)) * Bytes{sizeof(std::uint64_t)}, 0);
  const std::uint64_t* sent_ranks = work.send<std::uint64_t>(ranks);
  const int* sent_starts = work.send<int>(starts);
  const auto wanted = static_cast<int>(std::min<Tokens>(count, starts.back() + 1));
  const auto list_count = static_cast<int>(lists.size());
  return work.receive<std::uint64_t>(list_count, [&](std::uint64_t* results) {
    find_cutoffs(stream_, sent_ranks, sent_starts, list_count, wanted, results);
  });
}

}  // namespace serve::detail::gpu
