#pragma once
// One layer of a model in fp32, while it is being quantized.

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <serve/model/tensors.hpp>
#include <serve/quant/codec_table.hpp>
#include <serve/quant/quantizer.hpp>

#include "kernels/cpu/row_operations.hpp"
#include "kernels/step_plan.hpp"
#include "src/model/checkpoint.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

struct LayerMatrix {
  TensorSpec tensor;
  AnyCodec codec = Fp32Codec{};
  FloatMatrix weights;
  std::vector<std::byte> blocks;  ///< Band after band.

  /// `values` are the rows from `first_row` on, which begins a band.
  void encode(const FloatMatrix& values, int first_row, std::byte* to) const;
  void decode(const std::byte* from, const FloatMatrix& values) const;
};

/// An input, the matrices that multiply it, and what it was like on the text.
struct SharedInput {
  std::vector<LayerMatrix*> matrices;
  std::vector<int> sources;  ///< For each input, the output of the operation before that it is proportional to.
  std::function<void(int source, float factor)> divide_source;
  FloatMatrix moments;
  std::vector<float> magnitudes;

  /// Adds tokens, one in each row, to the sums.
  void observe(const Rows& tokens, ThreadPool& threads);
  /// Turns the sums into means. Throws InputError if they are not finite.
  void average(std::int64_t tokens);
  /// Runs the quantizers in turn, and leaves every matrix encoded.
  void quantize(const CodecTable& codecs, ThreadPool& threads);
};

/// Tensors go by their names within the layer, such as `mlp.up_proj.weight`.
struct FloatLayer {
  FloatLayer(const ModelShape& shape, const Checkpoint& checkpoint, const CodecTable& codecs, int layer);
  FloatLayer(const FloatLayer&) = delete;
  FloatLayer& operator=(const FloatLayer&) = delete;

  int index;
  std::map<std::string, LayerMatrix> matrices;
  std::map<std::string, std::vector<float>> vectors;
  /// The last first, so that a matrix has taken its successor's factors before it is encoded.
  std::vector<SharedInput> inputs;

 private:
  void add_input(const std::vector<std::string>& names, const std::function<int(int)>& source_of,
                 std::function<void(int, float)> divide_source);
  std::function<void(int, float)> norm_divider(const std::string& name, bool zero_centred);
  std::function<void(int, float)> row_divider(const std::string& name);
};

enum class RunFor {
  statistics,  ///< Adds to the sums of the layer's inputs, and leaves the windows as they are.
  outputs,     ///< Replaces each window with what the next layer gets.
};

/// Runs one layer in fp32, on the `cpu` kernels, over each window of hidden states as a sequence of its own.
void run_layer(const ModelShape& shape, FloatLayer& layer, std::span<const FloatMatrix> windows, RunFor purpose,
               int threads);

}  // namespace serve::detail
