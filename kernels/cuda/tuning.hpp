#pragma once
// The numbers that choose among the kernels' variants. None changes more than a result's last bits, and none changes
// any under --batch-invariant. `bench_gpu --tune` finds them for a GPU.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace serve::detail::gpu {

struct Tuning {
  /// The shared memory in which a warp of thin_matmul has its weights in flight. With 0 they go straight to registers.
  int bf16_ring_bytes = 0;
  int packed_ring_bytes = 0;
  /// How much of a multiprocessor thin_matmul may fill. What it leaves lets the next kernel start early.
  int thin_occupancy_percent = 100;
  /// With more rows, cuBLAS makes up for the time that it takes to expand a packed matrix.
  int most_tiled_rows = 256;
  /// Which of the algorithms that cuBLASLt suggests takes a large product, counting from 1; 0 leaves it to cuBLAS.
  int blas_lt_choice = 0;
  /// The tokens of a prompt that the delta rule takes at a time.
  int chunk_tokens = 16;
  /// Attention is split until it has about so many blocks for each multiprocessor.
  int attention_blocks = 2;
  /// Whether a step that only decodes has a DeltaNet kernel of its own, if the state is in fp32.
  int one_token_delta = 0;
  /// Up to so many rows, many blocks narrow each row's logits down before one draws its token.
  int most_sliced_rows = 0;
  /// Whether a kernel may start while the one before it runs.
  int overlap = 1;
};

struct TuningKey {
  std::string_view name;
  int Tuning::* member;
  std::vector<int> values;
};

std::span<const TuningKey> tuning_keys();

/// As "name=value", with commas or white space between. What the text leaves out has its default. Throws InputError.
Tuning parse_tuning(std::string_view text);
/// Only what differs from the defaults.
std::string format_tuning(const Tuning& tuning);

/// At first that of the variable SERVE_CUDA_TUNING, or else this GPU's row of the table. After a change, a back end
/// must reserve its pool again.
Tuning& tuning();

}  // namespace serve::detail::gpu
