#pragma once
// A Backend made of the layer sequence and a kernel set that runs on the host.

#include <utility>
#include <vector>

#include <serve/engine/backend.hpp>
#include <serve/model/layers.hpp>

#include "src/backend/host_context.hpp"
#include "src/backend/kv_editor.hpp"
#include "src/backend/mtp_passes.hpp"
#include "src/backend/sampler.hpp"
#include "src/backend/step_work.hpp"
#include "src/backend/weight_reader.hpp"
#include "src/support/machine.hpp"

namespace serve::detail {

template <class Kernels>
class HostBackend final : public Backend, private MtpHead {
 public:
  /// `state_strip` is as StateFormat takes it, and `arguments` go to the kernel set.
  template <class... Arguments>
  HostBackend(const Model& model, const CodecTable& codecs, const BackendOptions& options, int state_strip,
              Exponentials exponentials, const Arguments&... arguments)
      : context_(model.shape, codecs, options.threads, state_strip),
        text_vocabulary_(model.text_vocabulary),
        exponentials_(exponentials),
        kernels_(context_, arguments...),
        layers_(context_.shape, kernels_, load(model, options), clock_),
        work_(context_.shape, codecs) {
    info_.device = processor_name();
    info_.has_mtp = model.shape.mtp;
    kernels_.describe(info_);
  }

  const BackendInfo& info() const override { return info_; }
  void reserve(const PoolExtent& extent) override {
    context_.reserve(extent);
    if (info_.has_mtp) mtp_outputs_ = mtp_buffer_.rows(static_cast<int>(extent.slots), context_.shape.hidden);
  }

  void execute(const Batch& asked, BatchOutput& output) override {
    // States are most of what there is to do before and after the layers, if the model has any.
    const KernelFamily upkeep = context_.shape.hybrid() ? KernelFamily::delta_net : KernelFamily::attention;
    clock_.start();
    context_.begin_step(asked);
    clock_.charge(upkeep);
    const Batch& batch = mtp_.with_guesses(asked, *this, output.guesses);
    plan_.lay_out(batch);
    if (plan_.rows() > 0) layers_.run(plan_);
    draw_samples([&](const LogitRow& wanted, const Rows& to) { layers_.write_output(wanted.row, to); });
    keep_samples(batch, samples_, output);
    const Pass kept = plan_.kept_drafts(batch, output.sample_counts);
    if (!kept.pieces.empty()) layers_.commit(kept);
    context_.end_step(batch, output.sample_counts);
    clock_.charge(upkeep);
    if (info_.has_mtp) mtp_.catch_up(batch, output, *this);
    output.kernels = work_.of(asked.load);
    output.kernels += clock_.profile();
  }

  std::unique_ptr<KvEditor> edit(const PageTable& table) override {
    const auto vacate = [this](const Vacated& vacated) { context_.vacate(vacated); };
    return std::make_unique<HostKvEditor>(context_.kv, context_.threads, table, vacate);
  }

 private:
  /// A row of Qwen3.5's logits is a megabyte, and with this many rows the head is no longer bound by memory.
  static constexpr std::size_t logit_rows_at_once = 32;

  ModelWeights<Kernels> load(const Model& model, const BackendOptions& options) {
    WeightReader reader(model, context_.codecs, options, context_.threads);
    ModelWeights<Kernels> weights = WeightLoader(context_.shape, kernels_, reader).load();
    info_.resident_weights = reader.float_bytes() + kernels_.matrix_bytes();
    return weights;
  }

  Rows mtp_output_of(const Segment& segment) const { return mtp_outputs_.slice(number(segment.state.slot), 1); }

  void advance(const Batch& batch, std::span<const int> sources) override {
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

  std::span<const Sample> guess(const Batch& batch) override {
    plan_.lay_out(batch);
    draw_samples([&](const LogitRow& wanted, const Rows& to) { kernels_.copy(mtp_output_of(*wanted.segment), to); });
    return samples_;
  }

  /// Each row is sampled as if every guess before it were kept, so that no row waits for another.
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
  Kernels kernels_;
  KernelClock clock_;
  LayerSequence<Kernels> layers_;
  StepWork work_;
  StepPlan plan_;
  RowBuffer outputs_;
  std::vector<Sample> samples_;
  MtpPasses mtp_;
  RowBuffer mtp_buffer_;
  Rows mtp_outputs_;  ///< By slot.
};

}  // namespace serve::detail
