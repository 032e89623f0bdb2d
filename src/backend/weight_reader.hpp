#pragma once
// Brings a model's tensors, from its checkpoint or from a seed, through their codecs to a kernel set. What has been
// encoded before comes from the weight cache instead.

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <serve/backend/backends.hpp>
#include <serve/engine/backend.hpp>
#include <serve/model/model.hpp>
#include <serve/model/tensors.hpp>

#include "kernels/memory.hpp"
#include "kernels/weights.hpp"
#include "src/backend/calibration/calibrated_layers.hpp"
#include "src/loader/weight_cache.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

/// Which of a model's tensors go through the weight cache, where each lies in the file, and under what key.
/// A matrix is kept as its codec's blocks, so one file serves every back end; any other tensor as floats.
class CachedTensors {
 public:
  /// Null if the cache is off, if nothing takes longer to encode than to read, or if the weights depend on something
  /// that no key could name. `calibrated` may be null. The model must outlive the result.
  static std::unique_ptr<CachedTensors> open(const Model& model, const CodecTable& codecs,
                                             const CalibratedLayers* calibrated, ThreadPool& threads);

  /// Whether an earlier run has left them all.
  bool found() const { return file_->found(); }
  bool has(const std::string& name) const { return found() && offsets_.contains(name); }
  /// Safe on several threads at once. Needs has(name).
  FileWindow read(const std::string& name, Bytes offset, Bytes size) const;

  // These do nothing for a tensor that is kept already, or is not to be.
  /// Safe on several threads at once.
  void write(const std::string& name, Bytes offset, const void* bytes, Bytes size);
  /// Says that a tensor has been written whole. The last one completes the file.
  void finish(const std::string& name);

 private:
  const Checkpoint* checkpoint_ = nullptr;
  std::string checkpoint_identity_;
  std::map<std::string, Bytes> offsets_;
  std::set<std::string> unwritten_;
  std::unique_ptr<CacheFile> file_;
};

/// For a tensor that has a role.
MatrixFormat format_of(const TensorSpec& tensor, const CodecTable& codecs);

class QuantizedMatrix;

class WeightReader final : public MatrixSource {
 public:
  WeightReader(const Model& model, const CodecTable& codecs, const BackendOptions& options, ThreadPool& threads);

  MatrixFormat format(const std::string& name) const override { return format_of(tensors_.at(name), codecs_); }
  void read_matrix(const std::string& name, const Sink& sink) override;
  void read_lowered(const std::string& name, const Sink& sink) override;
  /// A tensor that has no role.
  std::vector<float> floats(const std::string& name);

  /// The size of all that `floats` has returned.
  Bytes float_bytes() const { return float_bytes_; }

 private:
  struct Workspace {
    Scratch<float> values;
    Scratch<std::byte> blocks;
  };

  const std::byte* encode_rows(const TensorSpec& tensor, const MatrixFormat& format, const QuantizedMatrix* quantized,
                               int first_row, int rows, int thread);
  bool is_cached(const std::string& name) const { return cached_ && cached_->has(name); }
  bool is_calibrated(const TensorSpec& tensor) const { return calibrated_ && CalibratedLayers::covers(tensor); }
  void report() const;

  const Model& model_;
  const CodecTable& codecs_;
  const BackendOptions& options_;
  ThreadPool& threads_;
  std::unique_ptr<CalibratedLayers> calibrated_;  ///< Null unless a quantizer chooses the layers' codes.
  std::unique_ptr<CachedTensors> cached_;         ///< Null unless the weight cache is of use.
  std::map<std::string, TensorSpec> tensors_;
  std::vector<Workspace> workspaces_;  ///< By thread.
  std::int64_t total_ = 0;             ///< In parameters.
  std::atomic<std::int64_t> done_ = 0;
  Bytes float_bytes_ = 0;
};

/// Gives every tensor of tensors_of(shape) its place. `Reader` has `floats(name)`, and whatever the kernel set's
/// `load_matrix` needs.
template <class Kernels, class Reader>
class WeightLoader {
 public:
  WeightLoader(const ModelShape& shape, Kernels& kernels, Reader& reader)
      : shape_(shape), kernels_(kernels), reader_(reader) {}

  ModelWeights<Kernels> load() {
    ModelWeights<Kernels> weights;
    if (!shape_.tied_head) weights.untied_embedding = kernels_.load_matrix(reader_, "embed_tokens.weight");
    for (int layer = 0; layer < std::ssize(shape_.layers); ++layer) {
      weights.layers.push_back(load_layer(layer_prefix(shape_, layer), shape_.layers[layer]));
    }
    if (shape_.mtp) {
      weights.mtp = {norm("mtp.pre_fc_norm_embedding"), norm("mtp.pre_fc_norm_hidden"), linear("mtp.fc"),
                     norm("mtp.norm")};
    }
    weights.final_norm = norm("norm");
    weights.head = linear(shape_.tied_head ? "embed_tokens" : "lm_head");
    return weights;
  }

 private:
  using Vector = typename Kernels::Vector;

  LayerWeights<Kernels> load_layer(const std::string& prefix, const Layer& shape) {
    LayerWeights<Kernels> layer;
    layer.mixer_norm = norm(prefix + "input_layernorm");
    if (!shape.is_recurrent()) {
      layer.attention = load_attention(prefix + "self_attn.");
    } else {
      layer.delta_net = load_delta_net(prefix + "linear_attn.");
    }
    layer.mlp_norm = norm(prefix + "post_attention_layernorm");
    layer.gate = linear(prefix + "mlp.gate_proj", shape_.mlp().bias);
    layer.up = linear(prefix + "mlp.up_proj", shape_.mlp().bias);
    layer.down = linear(prefix + "mlp.down_proj", shape_.mlp().bias);
    return layer;
  }

  AttentionWeights<Kernels> load_attention(const std::string& prefix) {
    const AttentionShape& shape = shape_.attention();
    return {.query = linear(prefix + "q_proj", shape.qkv_bias),
            .key = linear(prefix + "k_proj", shape.qkv_bias),
            .value = linear(prefix + "v_proj", shape.qkv_bias),
            .output = linear(prefix + "o_proj", shape.output_bias),
            .query_norm = shape.qk_norm ? norm(prefix + "q_norm") : Vector{},
            .key_norm = shape.qk_norm ? norm(prefix + "k_norm") : Vector{}};
  }

  DeltaNetWeights<Kernels> load_delta_net(const std::string& prefix) {
    return {.qkv = linear(prefix + "in_proj_qkv"),
            .gate = linear(prefix + "in_proj_z"),
            .learning_rate = linear(prefix + "in_proj_b"),
            .decay_rate = linear(prefix + "in_proj_a"),
            .output = linear(prefix + "out_proj"),
            .taps = taps(prefix + "conv1d.weight"),
            .dt_bias = plain(prefix + "dt_bias"),
            .a_log = plain(prefix + "A_log"),
            .norm = plain(prefix + "norm.weight")};
  }

  Linear<Kernels> linear(const std::string& name, bool has_bias = false) {
    return {kernels_.load_matrix(reader_, name + ".weight"), has_bias ? plain(name + ".bias") : Vector{}};
  }

  Vector plain(const std::string& name) { return Vector(reader_.floats(name)); }

  Vector norm(const std::string& name) {
    std::vector<float> factors = reader_.floats(name + ".weight");
    for (float& factor : factors) {
      factor += shape_.zero_centred_norms ? 1.0F : 0.0F;
    }
    return Vector(std::move(factors));
  }

  Vector taps(const std::string& name) {
    const int channels = shape_.delta_net().conv_channels();
    const int count = shape_.delta_net().conv_taps;
    const std::vector<float> by_channel = reader_.floats(name);
    std::vector<float> by_tap(by_channel.size());
    for (int i = 0; i < channels * count; ++i) {
      by_tap[i % count * channels + i / count] = by_channel[i];
    }
    return Vector(std::move(by_tap));
  }

  const ModelShape& shape_;
  Kernels& kernels_;
  Reader& reader_;
};

}  // namespace serve::detail
