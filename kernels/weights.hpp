#pragma once
// A model's weights, in whatever types a kernel set keeps them.

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

#include "kernels/memory.hpp"
#include "kernels/step_plan.hpp"

namespace serve::detail {

/// A weight matrix's size and codec.
struct MatrixFormat {
  int outputs = 0;
  int inputs = 0;
  AnyCodec codec = Fp32Codec{};

  Bytes bytes() const { return codec.bytes(outputs, inputs); }
  Bytes band_bytes() const { return codec.bytes(1, inputs); }
  /// As tuned kernels take it: in its packed form, if its codec lowers to one.
  MatrixFormat lowered() const { return {outputs, inputs, codec.lowered()}; }
};

/// Where a kernel set gets its matrices.
class MatrixSource {
 public:
  /// Takes `rows` rows from `first_row` on, as the codec's blocks, band after band. Called from several threads.
  using Sink = std::function<void(int first_row, int rows, const std::byte* blocks)>;
  /// A sink's `first_row` is a multiple of this, and of the codec's own rows.
  static constexpr int row_alignment = 32;

  virtual MatrixFormat format(const std::string& name) const = 0;
  virtual void read_matrix(const std::string& name, const Sink& sink) = 0;
  /// The same in the blocks of `format(name).lowered()`.
  virtual void read_lowered(const std::string& name, const Sink& sink) = 0;

 protected:
  ~MatrixSource() = default;
};

template <class Kernels>
struct Linear {
  typename Kernels::Matrix matrix;
  typename Kernels::Vector bias;  ///< Empty if there is none.
};

/// A projection, and where its result goes.
template <class Kernels>
struct Projection {
  const Linear<Kernels>& linear;
  Rows output;
};

template <class Kernels>
struct AttentionWeights {
  Linear<Kernels> query;
  Linear<Kernels> key;
  Linear<Kernels> value;
  Linear<Kernels> output;
  typename Kernels::Vector query_norm;  ///< Empty unless the shape has `qk_norm`.
  typename Kernels::Vector key_norm;
};

template <class Kernels>
struct DeltaNetWeights {
  Linear<Kernels> qkv;
  Linear<Kernels> gate;
  Linear<Kernels> learning_rate;  ///< `in_proj_b`
  Linear<Kernels> decay_rate;     ///< `in_proj_a`
  Linear<Kernels> output;
  typename Kernels::Vector taps;  ///< [tap][channel]; the last tap meets the current token.
  typename Kernels::Vector dt_bias;
  typename Kernels::Vector a_log;
  typename Kernels::Vector norm;
};

/// Of `attention` and `delta_net`, only the layer's own mixer is filled.
template <class Kernels>
struct LayerWeights {
  typename Kernels::Vector mixer_norm;
  AttentionWeights<Kernels> attention;
  DeltaNetWeights<Kernels> delta_net;
  typename Kernels::Vector mlp_norm;
  Linear<Kernels> gate;
  Linear<Kernels> up;
  Linear<Kernels> down;
};

/// What the MTP head has beside its layer.
template <class Kernels>
struct MtpWeights {
  typename Kernels::Vector embedding_norm;
  typename Kernels::Vector hidden_norm;
  Linear<Kernels> input;  ///< Of the embedding, followed by the hidden state.
  typename Kernels::Vector final_norm;
};

/// Norms hold the factor that they multiply by: the 1 of a zero-centred norm is added at load, in fp32.
template <class Kernels>
struct ModelWeights {
  std::optional<typename Kernels::Matrix> untied_embedding;
  std::vector<LayerWeights<Kernels>> layers;
  typename Kernels::Vector final_norm;
  Linear<Kernels> head;
  MtpWeights<Kernels> mtp;  ///< Empty unless the shape has the head.

  const typename Kernels::Matrix& embedding() const { return untied_embedding ? *untied_embedding : head.matrix; }
};

/// The four projections of a DeltaNet layer's input.
struct DeltaNetInputs {
  Rows qkv;
  Rows learning_rates;
  Rows decay_rates;
  Rows gates;  ///< Empty when only the state is wanted.
  /// Unless it is empty, `gates` is only room, and they are still to be projected from this. They are not needed before
  /// the end, so their products can run while the states come from memory.
  Rows hidden;
};

}  // namespace serve::detail
