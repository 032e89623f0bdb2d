#pragma once
// A model's layers as its quantizers leave them. They are made one at a time, as they are asked for, so memory holds
// one layer in fp32, its statistics, and the text's hidden states. The embedding and the head are not calibrated.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <serve/backend/backends.hpp>
#include <serve/model/tensors.hpp>
#include <serve/quant/float_matrix.hpp>

#include "src/support/thread_pool.hpp"

namespace serve::detail {

struct FloatLayer;

class CalibratedLayers {
 public:
  /// Null if the table has no quantizer, or if the weights are synthetic and so have no quality to keep.
  /// It reads the text, and throws as `text` does, but runs nothing yet.
  static std::unique_ptr<CalibratedLayers> open(const Model& model, const CodecTable& codecs,
                                                const CalibrationSource& text, ThreadPool& threads);

  /// All that it is given by reference must outlive it.
  CalibratedLayers(const Model& model, const CodecTable& codecs, TokenWindows windows, ThreadPool& threads);
  ~CalibratedLayers();

  /// What the result depends on beside the checkpoint, the codecs and the code: the quantizers, their parameters and
  /// the text's tokens.
  std::string identity() const;

  /// Norms and biases too, since a quantizer may fold scales into them.
  static bool covers(const TensorSpec& tensor) { return tensor.name.starts_with("layers."); }

  /// A matrix's blocks, band after band, or the values of a tensor that has no role. They last until another layer is
  /// asked for. Going back to an earlier layer starts the work again. Call these outside the pool's loops.
  std::span<const std::byte> blocks(const TensorSpec& tensor);
  const std::vector<float>& floats(const TensorSpec& tensor);

 private:
  void reach(int layer);
  void embed();
  void calibrate(int layer);

  const Model& model_;
  const CodecTable& codecs_;
  TokenWindows windows_;
  ThreadPool& threads_;
  std::vector<FloatMatrix> hidden_;  ///< For each window, what the layer after `layer_` gets.
  std::unique_ptr<FloatLayer> layer_;
};

}  // namespace serve::detail
