#pragma once
// The driver of a kernel set that runs on the host.

#include <utility>
#include <vector>

#include <serve/core/kernel_profile.hpp>
#include <serve/core/step_cost.hpp>
#include <serve/engine/backend.hpp>
#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

#include "src/backend/driver.hpp"
#include "src/backend/host_context.hpp"
#include "src/backend/host_layers.hpp"
#include "src/backend/sampler.hpp"
#include "src/backend/weight_reader.hpp"
#include "src/support/machine.hpp"

namespace serve::detail {

class StepWork {
 public:
  StepWork(const ModelShape& shape, const CodecTable& codecs);

  /// With no times.
  KernelProfile of(const StepLoad& load) const;

 private:
  /// The work of one: a reading of the matrices and a row through them, a token of context and a query's pair with it,
  /// a visit to a state and a token's update of it, and a row of logits.
  KernelProfile units_;
  KernelUse gates_;  ///< The matrices of DeltaNet's output gates, which that kernel multiplies itself.
  // Under sparse reads, as shares of a token of context: its keys and values in the sparse layers, and its summaries.
  double sparse_share_ = 0;
  double summary_share_ = 0;
  Tokens sparse_tokens_ = 0;  ///< That a query reads there.
};

template <class Kernels>
class HostBackend final : public Driver {
 public:
  /// `state_strip` is as StateFormat takes it, and `arguments` go to the kernel set.
  template <class... Arguments>
  HostBackend(const Model& model, const CodecTable& codecs, const BackendOptions& options, int state_strip,
              Exponentials exponentials, Region matrices, const Arguments&... arguments)
      : context_(model.shape, codecs, options.threads, state_strip),
        text_vocabulary_(model.text_vocabulary),
        exponentials_(exponentials),
        matrices_(std::move(matrices)),
        kernels_(context_, arguments...),
        layers_(context_.shape, kernels_, load(model, options), clock_),
        work_(context_.shape, codecs) {
    info_.name = options.name;
    info_.device = processor_name();
    info_.threads = context_.threads.size();
    info_.has_mtp = model.shape.mtp;
  }

  const Kernels& kernels() const { return kernels_; }
  BackendInfo& description() { return info_; }

  const BackendInfo& info() const override { return info_; }
  Bytes size_of(const PoolItem& item) const override { return std::ssize(context_.bytes_of(item)); }

  void execute(const Batch& batch, BatchOutput& output) override {
    clock_.start();
    Driver::execute(batch, output);
    output.kernels = work_.of(batch.load);
    output.kernels += clock_.profile();
  }

  std::unique_ptr<KvEditor> edit(const PageTable& table) override {
    const auto vacate = [this](const Vacated& vacated) { context_.vacate(vacated); };
    return std::make_unique<HostKvEditor>(context_.kv, context_.thread_pool, table, vacate);
  }

 private:
  /// A row of Qwen3.5's logits is a megabyte, and with this many rows the head is no longer bound by memory.
  static constexpr std::size_t logit_rows_at_once = 32;

  ModelWeights<Kernels> load(const Model& model, const BackendOptions& options) {
    WeightReader reader(model, context_.codecs, options, context_.thread_pool);
    ModelWeights<Kernels> weights = WeightLoader(context_.shape, kernels_, reader).load();
    info_.resident_weights = reader.float_bytes() + kernels_.matrix_bytes();
    return weights;
  }

  const ModelShape& shape() const override { return context_.shape; }
  const CodecTable& codecs() const override { return context_.codecs; }
  const KvStore& pages() const override { return context_.kv; }
  void make_pool(const PoolExtent& extent) override { context_.reserve(extent); }
  void settle(const Batch& batch) override { context_.vacate(batch.vacated); }

  const StateFormat* saved_state_format() const override { return &context_.states.saved_format(); }

  void start_copy(const Copy& copy) override {
    const std::span<std::byte> inside = context_.bytes_of(copy.item);
    const bool is_out = copy.direction == Copy::Direction::out;
    std::ranges::copy(is_out ? inside : copy.outside, (is_out ? copy.outside : inside).begin());
  }

  void restore_states(const Batch& batch) override {
    context_.restore_states(batch);
    charge_upkeep();
  }

  std::span<Sample> forward(const Batch& batch) override {
    plan_.lay_out(batch);
    if (plan_.rows() > 0) layers_.run(plan_);
    draw_samples([&](const LogitRow& wanted, const Rows& to) { layers_.write_output(wanted.row, to); });
    return samples_;
  }

  void accept(const Batch& batch, std::span<const int> sample_counts) override {
    const Pass accepted = plan_.kept_drafts(batch, sample_counts);
    if (!accepted.pieces.empty()) layers_.commit(accepted);
    context_.save_states(batch, sample_counts);
    charge_upkeep();
  }

  /// States are most of what there is to do before and after the layers, if the model has any.
  void charge_upkeep() { clock_.charge(context_.shape.hybrid() ? KernelFamily::delta_net : KernelFamily::attention); }

  Rows mtp_output_of(const Segment& segment) const { return context_.mtp_output(segment.state.slot); }

  void advance_mtp(const Batch& batch, std::span<const int> sources) override {
    plan_.lay_out(batch);
    const Rows hidden = outputs_.rows(plan_.rows(), context_.shape.hidden);
    for (int row = 0; row < hidden.count; ++row) {
      if (sources.empty()) {
        kernels_.copy(mtp_output_of(batch.segments[row]), hidden.slice(row, 1));
      } else {
        layers_.write_output(sources[row], hidden.slice(row, 1));
      }
    }
    layers_.run_mtp(plan_, hidden);
    for (int end = 0; const Segment& segment : batch.segments) {
      end += static_cast<int>(segment.count);
      layers_.write_output(end - 1, mtp_output_of(segment));
    }
  }

  std::span<const Sample> draft_with_mtp(const Batch& batch) override {
    plan_.lay_out(batch);
    draw_samples([&](const LogitRow& wanted, const Rows& to) { kernels_.copy(mtp_output_of(*wanted.segment), to); });
    return samples_;
  }

  /// Each row is sampled as if every draft token before it were kept, so that no row waits for another.
  template <class WriteOutput>
  void draw_samples(const WriteOutput& write_output) {
    const std::span<const LogitRow> all = plan_.logit_rows();
    samples_.resize(all.size());
    for (std::size_t first = 0; first < all.size(); first += logit_rows_at_once) {
      const std::span<const LogitRow> rows = all.subspan(first, std::min(logit_rows_at_once, all.size() - first));
      const Rows outputs = outputs_.rows(static_cast<int>(rows.size()), context_.shape.hidden);
      for (int i = 0; i < outputs.count; ++i) {
        write_output(rows[i], outputs.slice(i, 1));
      }
      const Rows logits = layers_.logits(outputs);
      context_.threads.for_each(logits.count, [&](int i, int) {
        const Segment& segment = *rows[i].segment;
        const std::span<const TokenId> drafts = segment.tokens.last(segment.drafts).first(rows[i].drafts_before);
        const std::span<const float> row(logits[i], logits.width);
        samples_[first + i] = draw_token(row, text_vocabulary_, segment.order, drafts, exponentials_);
      });
      clock_.charge(KernelFamily::sampling);
    }
  }

  BackendInfo info_;
  HostContext context_;
  int text_vocabulary_;
  Exponentials exponentials_;
  Region matrices_;  ///< For a kernel set that keeps them all in one.
  Kernels kernels_;
  KernelClock clock_;
  HostLayers<Kernels> layers_;
  StepWork work_;
  StepPlan plan_;
  RowBuffer outputs_;
  std::vector<Sample> samples_;
};

}  // namespace serve::detail
