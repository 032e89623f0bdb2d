#pragma once
// A model's weights on the device. WeightStore has what WeightLoader needs of a kernel set.

#include <string>
#include <vector>

#include "kernels/cuda/device_codecs.hpp"
#include "kernels/cuda/matmul_kernels.hpp"
#include "kernels/weights.hpp"

namespace serve::detail::gpu {

/// What a matrix takes on the device. Throws InputError for a codec that has no kernels.
Bytes stored_bytes(const MatrixFormat& format);

class WeightStore {
 public:
  struct Matrix {
    PackedMatrix packed;  ///< If its form is `generic`, it has only the sizes, and the members below hold the weights.
    AnyCodec codec = Bf16Codec{};
    EncodedMatrix encoded;
    MatrixKernels kernels;
  };

  class Vector {
   public:
    Vector() = default;
    explicit Vector(const std::vector<float>& values)
        : memory_(Memory::copy_of(values.data(), std::ssize(values) * Bytes{sizeof(float)})) {}

    /// Null if it is empty.
    const float* data() const { return memory_.data<float>(); }

   private:
    Memory memory_;
  };

  /// `room` is the stored_bytes of all the matrices.
  explicit WeightStore(Bytes room) : matrices_(Memory::on_device(room)) {}

  /// Matrices follow each other in the order of the calls, so those in bf16 that share an input are one to cuBLAS.
  /// If the reader gives no rows, the matrix only gets its room.
  Matrix load_matrix(MatrixSource& reader, const std::string& name);
  /// Frees what only loading needs.
  void end_loading();

 private:
  Memory matrices_;
  Bytes used_ = 0;
  Scratch<std::byte> host_blocks_;
  Memory device_blocks_;
};

using Weights = ModelWeights<WeightStore>;

}  // namespace serve::detail::gpu
