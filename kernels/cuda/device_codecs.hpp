#pragma once
// The kernels that were compiled for each type of codec. nvcc never sees a CodecTable: CMake makes a source that
// compiles each scheme's `choose` for a DeviceTable (device/device_table.cuh), which enters every codec named there.

#include <map>
#include <typeindex>
#include <utility>

#include "kernels/cuda/attention_kernels.hpp"
#include "kernels/cuda/delta_kernels.hpp"
#include "kernels/cuda/sparse_kernels.hpp"

namespace serve::detail::gpu {

/// A matrix as a codec's blocks, band after band.
struct EncodedMatrix {
  std::byte* blocks = nullptr;
  int height = 0;
  int width = 0;
};

struct MatrixKernels {
  /// Writes `count` rows from `first` on, in bf16. Rows and columns beyond the matrix, up to the stride, are zeros.
  void (*expand)(Stream&, const void* codec, EncodedMatrix, int first, int count, Activations output) = nullptr;
  /// The same for the rows that `picks` names, of which there are at most `most`.
  void (*expand_rows)(Stream&, const void* codec, EncodedMatrix, const List<int>* picks, int most,
                      Activations output) = nullptr;
};

/// The matrices of all the records of a state, for a change of codec.
struct StateMatrices {
  std::byte* state = nullptr;
  int record_bytes = 0;
  int records = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;
  const int* layers = nullptr;  ///< The layer of each `value_heads` records.
  int position = 0;             ///< Of the last token in the state.
  float* values = nullptr;      ///< Row-major, record after record.
};

struct StateKernels {
  StepwiseKernel stepwise = nullptr;  ///< Null for a codec whose tile is no run of a column.
  void (*decode)(Stream&, const void* codec, const StateMatrices&) = nullptr;
  void (*encode)(Stream&, const void* codec, const StateMatrices&) = nullptr;
};

struct DeviceCodecs {
  std::map<std::type_index, MatrixKernels> weights;
  /// By the types for keys and for values. Either half may also be plain bf16.
  std::map<std::pair<std::type_index, std::type_index>, KvKernels> caches;
  std::map<std::type_index, StateKernels> states;
  std::map<std::type_index, SparseKernels> sparse_reads;  ///< By the type of the policy.
};

/// Codecs are entered before main starts.
DeviceCodecs& device_codecs();

/// Does nothing. It is in the source that CMake makes for the shipped schemes, which a linker would otherwise leave
/// out.
void link_shipped_codecs();

}  // namespace serve::detail::gpu
