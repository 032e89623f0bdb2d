#pragma once
// One model's kernels on the device and in `reference`, side by side, with no back end around either.

#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/tuning.hpp"
#include "kernels/reference/kernels.hpp"
#include "src/backend/cuda/forward.hpp"
#include "src/backend/cuda/planner.hpp"
#include "src/backend/host_context.hpp"
#include "tests/support/support.hpp"

namespace serve::test {

namespace gpu = detail::gpu;

/// False in emulation, where a test leaves out what would take minutes.
bool on_real_gpu();

/// Sets the tuning for as long as it lasts.
class TuningScope {
 public:
  explicit TuningScope(std::string_view text) : before_(std::exchange(gpu::tuning(), gpu::parse_tuning(text))) {}
  ~TuningScope() { gpu::tuning() = before_; }
  TuningScope(const TuningScope&) = delete;
  TuningScope& operator=(const TuningScope&) = delete;

 private:
  gpu::Tuning before_;
};

/// A shipped scheme by its name, or "free-form".
CodecTable codecs_of(const std::string& scheme);

/// Rows of floats on the host.
struct Table {
  Table(int rows, int width) : width(width), values(std::size_t{1} * rows * width) {}
  /// Uniform in [-size, size], and exact in bf16.
  static Table random(std::uint64_t seed, int rows, int width, float size = 1);

  detail::Rows rows() { return {values.data(), static_cast<int>(values.size()) / width, width, width}; }

  int width;
  std::vector<float> values;
};

/// Passes if each row of `actual` is within `tolerance` of its row in `expected`, relative to that row's length.
boost::test_tools::predicate_result rows_agree(const Table& actual, const Table& expected, double tolerance);

/// Rounding to bf16 moves a value by up to 2^-8 of itself, and a row by about 0.0017 of its length.
inline constexpr double one_rounding = 0x1p-8;

class Twins {
 public:
  static constexpr int most_rows = 1200;
  static constexpr int sequences = 6;
  static constexpr int pages_each = 256;

  Twins(const ModelShape& shape, const std::string& scheme, bool batch_invariant = false, int block_size = 16)
      : Twins(shape, codecs_of(scheme), batch_invariant, block_size) {}
  Twins(const ModelShape& shape, const CodecTable& codecs, bool batch_invariant, int block_size);

  template <class T>
  void upload(const Table& table, gpu::RowView<T> to);
  template <class T>
  Table download(gpu::RowView<T> from, int rows, int width);

  /// The next tokens of one of the sequences, whose pages are scattered.
  Segment feed(int sequence, int count);
  /// Does what both back ends do before a step's first kernel, and leaves its one pass in `pass`.
  gpu::Forward begin_step(std::vector<Segment> segments);

  Model model;
  detail::HostContext host;
  detail::ReferenceKernels reference;
  detail::ModelWeights<detail::ReferenceKernels> weights;
  detail::Pass pass;
  std::vector<Tokens> positions;

  gpu::Stream stream;
  gpu::Matmul matmul;
  gpu::WeightStore store;
  gpu::DeviceModel device;
  gpu::Pool pool;
  gpu::Workspace work;
  gpu::Planner planner;

 private:
  std::vector<std::vector<PageId>> pages_;
  std::vector<Tokens> fed_;
  std::vector<TokenId> tokens_;
  gpu::Memory page_scores_;
  Batch batch_;
  std::vector<detail::Piece> pieces_;
};

/// A DeltaNet layer and an attention layer with the heads of Qwen3.5-4B, of which emulation has only a few.
ModelShape heads_of_the_4b();
/// The same layers, where no size is a whole number of tiles.
ModelShape ragged_heads();

}  // namespace serve::test
