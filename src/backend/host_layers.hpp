#pragma once
// The parts of a layer, over a kernel set of the host's. It touches no value itself: kernels/reference/kernels.hpp says
// what each operation of a kernel set does.

#include <span>
#include <utility>

#include <serve/core/kernel_profile.hpp>
#include <serve/model/shape.hpp>

#include "kernels/step_plan.hpp"
#include "kernels/weights.hpp"
#include "src/backend/layer_sequence.hpp"

namespace serve::detail {

template <class Kernels>
class HostLayers {
 public:
  HostLayers(const ModelShape& shape, Kernels& kernels, ModelWeights<Kernels> weights, KernelClock& clock)
      : shape_(shape), kernels_(kernels), weights_(std::move(weights)), clock_(clock) {}

  /// Feeds every token of a step. Passes run inside each layer, so only the residual stream grows with the step.
  void run(const StepPlan& plan) {
    plan_ = &plan;
    run_model(shape_, *this);
    last_norm_ = &weights_.final_norm;
  }

  /// The same for the MTP head, which joins each token with its row of `hidden`.
  void run_mtp(const StepPlan& plan, const Rows& hidden) {
    plan_ = &plan;
    mtp_hidden_ = hidden;
    run_mtp_head(shape_, *this);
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

  /// Moves the recurrent states on by the draft tokens that were accepted.
  void commit(const Pass& accepted) {
    accepted_ = accepted;
    replay_accepted_drafts(shape_, *this);
    clock_.charge(KernelFamily::delta_net);
  }

  // What layer_sequence.hpp calls.

  void embed() {
    const StepPlan& plan = *plan_;
    residual_ = residual_buffer_.rows(plan.rows(), shape_.hidden);
    angles_ = angle_buffer_.rows(plan.rows(), shape_.attention().rotary_size);
    drafts_ = plan.drafts();
    draft_log_ = log_buffer_.rows(drafts_ * shape_.recurrent_layers(), logged_width());
    kernels_.embed(weights_.embedding(), plan.tokens(), residual_);
    kernels_.rotary_angles(plan.positions(), angles_);
  }

  void join_mtp_inputs() {
    const int width = shape_.hidden;
    embed();
    for (const Pass& pass : plan_->passes()) {
      const Rows joined = wide_buffer_.rows(pass.rows, 2 * width);
      kernels_.normalise(residual_of(pass), weights_.mtp.embedding_norm, joined.columns(0, width));
      kernels_.normalise(mtp_hidden_.slice(pass.first_row, pass.rows), weights_.mtp.hidden_norm,
                         joined.columns(width, width));
      kernels_.project(joined, {{weights_.mtp.input, residual_of(pass)}});
      clock_.charge(KernelFamily::projections);
    }
  }

  /// Every pass stores its keys and values before any attends, since a segment may read pages that a later one fills.
  void mix(int layer, const AttentionShape& shape) {
    const std::span<const Pass> passes = plan_->passes();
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

  void mix(int layer, const DeltaNetShape& shape) {
    const int value_width = shape.value_width();
    const auto& weights = weights_.layers[layer].delta_net;
    for (const Pass& pass : plan_->passes()) {
      const Rows projected = wide_buffer_.rows(pass.rows, logged_width() + value_width);
      DeltaNetInputs inputs = split_logged(projected);
      inputs.gates = projected.columns(logged_width(), value_width);
      inputs.hidden = normalised(pass, weights_.layers[layer].mixer_norm);
      kernels_.project(inputs.hidden, {{weights.qkv, inputs.qkv},
                                       {weights.learning_rate, inputs.learning_rates},
                                       {weights.decay_rate, inputs.decay_rates}});
      clock_.charge(KernelFamily::projections);
      log_drafts(layer, pass, projected.columns(0, logged_width()));
      const Rows mixed = mixed_buffer_.rows(pass.rows, value_width);
      kernels_.delta_net(layer, pass, weights, inputs, mixed);
      clock_.charge(KernelFamily::delta_net);
      kernels_.project_and_add(mixed, weights.output, residual_of(pass));
      clock_.charge(KernelFamily::projections);
    }
  }

  void feed_forward(int layer, const MlpShape& shape) {
    const LayerWeights<Kernels>& weights = weights_.layers[layer];
    for (const Pass& pass : plan_->passes()) {
      const Rows inner = wide_buffer_.rows(pass.rows, shape.intermediate);
      kernels_.project_gated(normalised(pass, weights.mlp_norm), weights.gate, weights.up, inner);
      kernels_.project_and_add(inner, weights.down, residual_of(pass));
      clock_.charge(KernelFamily::mlp);
    }
  }

  void replay(int layer) {
    kernels_.delta_net(layer, accepted_, weights_.layers[layer].delta_net, split_logged(log_of(layer)), Rows{});
  }

 private:
  Rows residual_of(const Pass& pass) const { return residual_.slice(pass.first_row, pass.rows); }
  Rows angles_of(const Pass& pass) const { return angles_.slice(pass.first_row, pass.rows); }

  Rows normalised(const Pass& pass, const typename Kernels::Vector& norm) {
    const Rows result = normal_buffer_.rows(pass.rows, shape_.hidden);
    kernels_.normalise(residual_of(pass), norm, result);
    clock_.charge(KernelFamily::rows);
    return result;
  }

  void copy_watched_residual(int layer, const Pass& pass) {
    for (const Piece& piece : pass.pieces) {
      const Watch* watch = piece.segment->watch;
      if (watch == nullptr || watch->hidden.from > piece.start) continue;
      const WatchedRows& to = watch->hidden;
      kernels_.copy(residual_of(pass).slice(piece.row, piece.count),
                    {to.at(shape_.ordinal_of(layer), piece.start), piece.count, to.width, to.layers * to.width});
    }
  }

  /// The log holds, for each draft token and DeltaNet layer, the projections that the state depends on.
  int logged_width() const { return net_.conv_channels() + 2 * net_.value_heads; }

  DeltaNetInputs split_logged(const Rows& rows) const {
    const int channels = net_.conv_channels();
    const int heads = net_.value_heads;
    return {rows.columns(0, channels), rows.columns(channels, heads), rows.columns(channels + heads, heads)};
  }

  Rows log_of(int layer) const { return draft_log_.slice(shape_.ordinal_of(layer) * drafts_, drafts_); }

  void log_drafts(int layer, const Pass& pass, const Rows& logged) {
    for (const Piece& piece : pass.pieces) {
      if (piece.drafts == 0) continue;
      kernels_.copy(logged.slice(piece.row + piece.firm(), piece.drafts),
                    log_of(layer).slice(piece.log_row, piece.drafts));
    }
  }

  const ModelShape& shape_;
  const DeltaNetShape net_ = shape_.delta_net();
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
  const StepPlan* plan_ = nullptr;
  Rows mtp_hidden_;
  Pass accepted_;
  Rows residual_;
  Rows angles_;
  Rows draft_log_;
  int drafts_ = 0;
};

}  // namespace serve::detail
