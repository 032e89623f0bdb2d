#pragma once
// A quantizer chooses the codes of a layer's weights from what its inputs were like on a calibration text. The codec
// still says how they are stored, so one quantizer serves every format. docs/quantization.md has a complete example.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <serve/core/parameters.hpp>
#include <serve/quant/codec.hpp>
#include <serve/quant/float_matrix.hpp>
#include <serve/quant/role.hpp>

namespace serve {
namespace detail {
struct LayerMatrix;
struct SharedInput;
class ThreadPool;
}  // namespace detail

/// What is run through the model: `tokens` in all, in windows that are spread evenly over the file.
struct CalibrationText {
  std::string file;
  int tokens = 8192;
  int window = 512;

  void declare(Parameters& p) {
    p.add("text", file, "a file of text to calibrate on");
    p.add("tokens", tokens, "how many of its tokens are used").between(1, 1 << 20);
    p.add("window", window, "tokens in a row that the model sees at once").between(1, 1 << 15);
  }
};

/// Some consecutive outputs of one matrix: whole rows of its codec's tiles.
class WeightStrip {
 public:
  Role role() const;
  int layer() const;
  const AnyCodec& codec() const;
  /// [outputs, inputs], which a quantizer may change. A strip that is never encoded is rounded plainly at the end.
  const FloatMatrix& weights() const { return weights_; }

  /// What plain rounding by the codec would make of `values`. The strip stays as it is.
  FloatMatrix rounded(const FloatMatrix& values) const;
  /// Rounds the weights plainly, which settles their scales.
  void encode();
  /// Changes one code of an encoded strip to the nearest to `value`, and returns what it stands for.
  /// Throws InputError if the codec has no method of this name.
  float set_nearest(int row, int column, float value);

 private:
  friend class Projections;
  WeightStrip(detail::LayerMatrix& matrix, int first_row, int rows);

  detail::LayerMatrix* matrix_;
  int first_row_;
  FloatMatrix weights_;
  bool encoded_ = false;
};

/// The matrices of a layer that multiply one input x, such as attention's queries, keys and values.
class Projections {
 public:
  Projections(detail::SharedInput& input, detail::ThreadPool& threads);

  int inputs() const { return moments().width(); }
  /// The mean of x[i] * x[j] over the text. Read it only.
  const FloatMatrix& moments() const;
  /// The mean of |x[i]|.
  std::span<const float> magnitudes() const;

  /// The matrices that are to be quantized, which leaves out those in fp32, bf16 and fp16.
  std::span<WeightStrip> strips() { return strips_; }
  /// Calls `body` with each number below `tasks`, on all threads. Calls do not nest.
  void in_parallel(int tasks, const std::function<void(int)>& body) const;

  /// Averages `values` over each set of inputs that have one source, such as the heads that share a KV head.
  std::vector<float> pooled(std::span<const float> values) const;
  /// Multiplies the weights of input i by factors[i], and has the norm or matrix before divide that input by it, so the
  /// layer computes what it did. The statistics follow. The factors are positive, and equal where `pooled` averages.
  void rescale(std::span<const float> factors);

  /// Encodes what no quantizer has. The engine calls it.
  void finish();

 private:
  detail::SharedInput& input_;
  detail::ThreadPool& threads_;
  std::vector<WeightStrip> strips_;
};

/// For each row, the mean square of the error in its output when `actual` stands in for `ideal`.
std::vector<float> output_errors(const FloatMatrix& actual, const FloatMatrix& ideal, const FloatMatrix& moments);

/// A quantizer with its type erased, as a CodecTable keeps it.
class Quantizer {
 public:
  std::function<void(Projections&)> quantize;
  CalibrationText text;
  std::string identity;  ///< Its type and its declared parameters, for the key of cached weights.
};

/// For `table.add_quantizer`. Q has a member `CalibrationText text`, `declare`, and `void quantize(Projections&)
/// const`.
template <class Q>
std::shared_ptr<const Quantizer> make_quantizer(Q quantizer) {
  Parameters parameters;
  quantizer.declare(parameters);
  std::string identity = typeid(Q).name();
  for (const Parameter& parameter : parameters.all()) {
    identity += " " + parameter.key() + "=" + parameter.value();
  }
  const auto quantize = [quantizer](Projections& projections) { quantizer.quantize(projections); };
  return std::make_shared<const Quantizer>(Quantizer{quantize, quantizer.text, std::move(identity)});
}

}  // namespace serve
