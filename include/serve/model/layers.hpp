#pragma once
// The sequence of layers of every supported family, over a kernel set. It touches no value itself:
// kernels/reference/kernels.hpp says what each operation of a kernel set does. A GPU cuts the same layers into kernels
// at other places, and has its sequence in src/backend/cuda/forward.cpp.

#include <span>
#include <utility>

#include <serve/model/shape.hpp>
#include <serve/model/step_plan.hpp>
#include <serve/model/weights.hpp>

namespace serve::detail {

/// The four projections of a DeltaNet layer's input.
struct DeltaNetInputs {
  Rows qkv;
  Rows learning_rates;
  Rows decay_rates;
  Rows gates;  ///< Empty when only the state is wanted.
};

template <class Kernels>
class LayerSequence {
 public:
  LayerSequence(const ModelShape& shape, Kernels& kernels, ModelWeights<Kernels> weights, KernelClock& clock)
      : shape_(shape), kernels_(kernels), weights_(std::move(weights)), clock_(clock) {}

  /// Feeds every token of a step. Passes run inside each layer, so only the residual stream grows with the step.
  void run(const StepPlan& plan) {
    embed(plan);
    for (int layer = 0; layer < shape_.own_layers(); ++layer) {
      if (shape_.layers[layer] == Mixer::attention) {
        attention(layer, plan.passes());
      } else {
        delta_net(layer, plan.passes());
      }
      mlp(layer, plan.passes());
    }
    last_norm_ = &weights_.final_norm;
  }

  /// The same for the MTP head, which joins each token with its row of `hidden`.
  void run_mtp(const StepPlan& plan, const Rows& hidden) {
    const int width = shape_.hidden;
    embed(plan);
    for (const Pass& pass : plan.passes()) {
      const Rows joined = wide_buffer_.rows(pass.rows, 2 * width);
      kernels_.normalise(residual_of(pass), weights_.mtp.embedding_norm, joined.columns(0, width));
      kernels_.normalise(hidden.slice(pass.first_row, pass.rows), weights_.mtp.hidden_norm,
                         joined.columns(width, width));
      kernels_.project(joined, {{weights_.mtp.input, residual_of(pass)}});
      clock_.charge(KernelFamily::projections);
    }
    attention(shape_.own_layers(), plan.passes());
    mlp(shape_.own_layers(), plan.passes());
    last_norm_ = &weights_.mtp.final_norm;
  }

  /// A row of the last run of either kind, after its final norm.
  void write_output(int row, const Rows& output) { kernels_.normalise(residual_.slice(row, 1), *last_norm_, output); }

  /// Of such outputs. They last until the next call.
  Rows logits(const Rows& outputs) {
    const Rows logits = wide_buffer_.rows(outputs.count, shape_.vocabulary);
    kernels_.project(outputs, {{weights_.head, logits}});
    clock_.charge(KernelFamily::head);
    return logits;
  }

  /// Moves the recurrent states on by the guesses that were kept. Their logged inputs go through the same kernel
  /// again, so a state ends with the very bits that feeding only those tokens gives.
  void commit(const Pass& kept) {
    for (int layer = 0; layer < std::ssize(shape_.layers); ++layer) {
      if (shape_.layers[layer] != Mixer::delta_net) continue;
      kernels_.delta_net(layer, kept, weights_.layers[layer].delta_net, split_logged(log_of(layer)), Rows{});
    }
    clock_.charge(KernelFamily::delta_net);
  }

 private:
  void embed(const StepPlan& plan) {
    residual_ = residual_buffer_.rows(plan.rows(), shape_.hidden);
    angles_ = angle_buffer_.rows(plan.rows(), shape_.attention.rotary_size);
    drafts_ = plan.drafts();
    draft_log_ = log_buffer_.rows(drafts_ * shape_.count(Mixer::delta_net), logged_width());
    kernels_.embed(weights_.embedding(), plan.tokens(), residual_);
    kernels_.rotary_angles(plan.positions(), angles_);
  }

  Rows residual_of(const Pass& pass) const { return residual_.slice(pass.first_row, pass.rows); }
  Rows angles_of(const Pass& pass) const { return angles_.slice(pass.first_row, pass.rows); }

  Rows normalised(const Pass& pass, const typename Kernels::Vector& norm) {
    const Rows result = normal_buffer_.rows(pass.rows, shape_.hidden);
    kernels_.normalise(residual_of(pass), norm, result);
    clock_.charge(KernelFamily::rows);
    return result;
  }

  /// Every pass stores its keys and values before any attends, since a segment may read pages that a later one fills.
  void attention(int layer, std::span<const Pass> passes) {
    const AttentionShape& shape = shape_.attention;
    const auto& norm = weights_.layers[layer].mixer_norm;
    const auto& weights = weights_.layers[layer].attention;
    Rows input;
    for (const Pass& pass : passes) {
      copy_watched_residual(layer, pass);
      input = normalised(pass, norm);
      const Rows both = wide_buffer_.rows(pass.rows, 2 * shape.kv_width());
      const Rows keys = both.columns(0, shape.kv_width());
      const Rows values = both.columns(shape.kv_width(), shape.kv_width());
      kernels_.project(input, {{weights.key, keys}, {weights.value, values}});
      clock_.charge(KernelFamily::projections);
      kernels_.store_keys_values(layer, pass, weights.key_norm, angles_of(pass), keys, values);
      clock_.charge(KernelFamily::attention);
    }
    for (const Pass& pass : passes) {
      if (passes.size() > 1) input = normalised(pass, norm);
      const Rows queries = wide_buffer_.rows(pass.rows, shape.query_width() * (shape.gated ? 2 : 1));
      const Rows mixed = mixed_buffer_.rows(pass.rows, shape.query_width());
      kernels_.project(input, {{weights.query, queries}});
      clock_.charge(KernelFamily::projections);
      kernels_.attend(layer, pass, weights.query_norm, angles_of(pass), queries, mixed);
      clock_.charge(KernelFamily::attention);
      kernels_.project_and_add(mixed, weights.output, residual_of(pass));
      clock_.charge(KernelFamily::projections);
    }
  }

  void copy_watched_residual(int layer, const Pass& pass) {
    for (const Piece& piece : pass.pieces) {
      const Watch* watch = piece.segment->watch;
      if (watch == nullptr || watch->hidden.from > piece.start) continue;
      const WatchedRows& to = watch->hidden;
      kernels_.copy(residual_of(pass).slice(piece.row, piece.count),
                    {to.at(ordinal_of(shape_, layer), piece.start), piece.count, to.width, to.layers * to.width});
    }
  }

  void delta_net(int layer, std::span<const Pass> passes) {
    const int value_width = shape_.delta_net.value_width();
    const auto& weights = weights_.layers[layer].delta_net;
    for (const Pass& pass : passes) {
      const Rows projected = wide_buffer_.rows(pass.rows, logged_width() + value_width);
      DeltaNetInputs inputs = split_logged(projected);
      inputs.gates = projected.columns(logged_width(), value_width);
      kernels_.project(normalised(pass, weights_.layers[layer].mixer_norm),
                       {{weights.qkv, inputs.qkv},
                        {weights.learning_rate, inputs.learning_rates},
                        {weights.decay_rate, inputs.decay_rates},
                        {weights.gate, inputs.gates}});
      clock_.charge(KernelFamily::projections);
      log_drafts(layer, pass, projected.columns(0, logged_width()));
      const Rows mixed = mixed_buffer_.rows(pass.rows, value_width);
      kernels_.delta_net(layer, pass, weights, inputs, mixed);
      clock_.charge(KernelFamily::delta_net);
      kernels_.project_and_add(mixed, weights.output, residual_of(pass));
      clock_.charge(KernelFamily::projections);
    }
  }

  void mlp(int layer, std::span<const Pass> passes) {
    const LayerWeights<Kernels>& weights = weights_.layers[layer];
    for (const Pass& pass : passes) {
      const Rows inner = wide_buffer_.rows(pass.rows, shape_.intermediate);
      kernels_.project_gated(normalised(pass, weights.mlp_norm), weights.gate, weights.up, inner);
      kernels_.project_and_add(inner, weights.down, residual_of(pass));
      clock_.charge(KernelFamily::mlp);
    }
  }

  /// The log holds, for each guess and DeltaNet layer, the projections that the state depends on.
  int logged_width() const { return shape_.delta_net.conv_channels() + 2 * shape_.delta_net.value_heads; }

  DeltaNetInputs split_logged(const Rows& rows) const {
    const int channels = shape_.delta_net.conv_channels();
    const int heads = shape_.delta_net.value_heads;
    return {rows.columns(0, channels), rows.columns(channels, heads), rows.columns(channels + heads, heads)};
  }

  Rows log_of(int layer) const { return draft_log_.slice(ordinal_of(shape_, layer) * drafts_, drafts_); }

  void log_drafts(int layer, const Pass& pass, const Rows& logged) {
    for (const Piece& piece : pass.pieces) {
      if (piece.drafts == 0) continue;
      kernels_.copy(logged.slice(piece.row + piece.firm(), piece.drafts),
                    log_of(layer).slice(piece.log_row, piece.drafts));
    }
  }

  const ModelShape& shape_;
  Kernels& kernels_;
  ModelWeights<Kernels> weights_;
  KernelClock& clock_;
  typename Kernels::Buffer residual_buffer_;
  typename Kernels::Buffer angle_buffer_;
  typename Kernels::Buffer log_buffer_;
  typename Kernels::Buffer normal_buffer_;
  typename Kernels::Buffer wide_buffer_;
  typename Kernels::Buffer mixed_buffer_;
  const typename Kernels::Vector* last_norm_ = nullptr;
  Rows residual_;
  Rows angles_;
  Rows draft_log_;
  int drafts_ = 0;
};

}  // namespace serve::detail
