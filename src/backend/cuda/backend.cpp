// One step on the GPU: the host writes its tables and enqueues a copy and the kernels, or a graph of them, and then
// waits once, for the tokens. Speculation adds passes of the same form. Under asynchronous scheduling it waits for the
// tokens of the step before, so what the host shares with a step exists twice.

#include <algorithm>
#include <optional>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>

#include "kernels/cuda/refusals.hpp"
#include "kernels/cuda/tuning.hpp"
#include "src/backend/cuda/blank_weights.hpp"
#include "src/backend/cuda/copier.hpp"
#include "src/backend/cuda/forward.hpp"
#include "src/backend/cuda/kv_editor.hpp"
#include "src/backend/cuda/planner.hpp"
#include "src/backend/cuda/pool.hpp"
#include "src/backend/cuda/samples.hpp"
#include "src/backend/driver.hpp"
#include "src/backend/factory.hpp"
#include "src/backend/weight_reader.hpp"

namespace serve::detail {
namespace gpu {
namespace {

Bytes resident_bytes(const ModelShape& shape, const CodecTable& codecs) {
  Bytes bytes = matrix_bytes(shape, codecs);
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (!tensor.role) bytes += tensor.elements() * Bytes{sizeof(float)};
  }
  return bytes;
}

/// Kernels number their tasks along an axis of the grid that ends at 65,535.
constexpr Tokens most_step_tokens = 60000;
constexpr int largest_graph = 512;
/// Left free beside a full pool, for what grows in a run: the signals of KV eviction, pages' scores, and very long
/// tables.
constexpr Bytes spare_bytes = Bytes{256} << 20;

/// The size of the graph that runs so many sequences: 1, 2, 4, multiples of 8, and from 64 on of 16.
int bucket_of(int sequences) {
  return sequences <= 2 ? sequences : padded(sequences, sequences <= 4 ? 4 : sequences <= 64 ? 8 : 16);
}

StepLimits limits_for(Tokens tokens, std::int64_t sequences, Tokens drafts) {
  if (tokens > most_step_tokens) {
    refuse(fmt::format("run steps of {} tokens: lower --max-num-batched-tokens to {}", tokens, most_step_tokens));
  }
  const int bucket = bucket_of(static_cast<int>(std::max<std::int64_t>(sequences, 1)));
  // The log has the draft tokens, and the token before each sequence's.
  const Tokens logged = std::min(tokens, drafts + std::min(drafts, sequences));
  return {.rows = std::max(static_cast<int>(tokens), bucket),
          .sequences = bucket,
          .drafts = static_cast<int>(drafts),
          .logged_rows = static_cast<int>(logged)};
}

std::string instructions_in_use() {
  const std::string tuned = format_tuning(tuning());
  return fmt::format("sm_{}{}{}", device().capability, tuned.empty() ? "" : ", ", tuned);
}

class CudaBackend final : public Driver {
 public:
  CudaBackend(const Model& model, const CodecTable& codecs, const BackendOptions& options)
      : CudaBackend(model.shape, codecs, options) {
    WeightReader reader(model, codecs_, options, threads_);
    load(reader, std::min(model.text_vocabulary, model.shape.vocabulary));
  }

  /// It has no weights until they are loaded.
  CudaBackend(const ModelShape& shape, CodecTable codecs, const BackendOptions& options)
      : codecs_(std::move(codecs)),
        threads_(threads_to_use(options.threads)),
        matmul_(stream_, options.batch_invariant),
        store_(matrix_bytes(shape, codecs_)),
        model_{shape},
        watcher_(shape),
        planner_(shape, codecs_, options.batch_invariant),
        newer_{Samples(shape.vocabulary)},
        older_{Samples(shape.vocabulary)} {
    info_ = {.name = "cuda",
             .device = device().name,
             .instruction_set = instructions_in_use(),
             .activations = "bf16",
             .threads = threads_.size(),
             .resident_weights = resident_bytes(shape, codecs_),
             .batch_invariant = options.batch_invariant,
             .graphs = !options.enforce_eager,
             .has_mtp = shape.mtp};
  }

  template <class Reader>
  void load(Reader& reader, int text_vocabulary) {
    model_.text_vocabulary = text_vocabulary;
    model_.weights = WeightLoader(model_.shape, store_, reader).load();
    model_.rotary_frequencies = WeightStore::Vector(Rotary(model_.shape.attention()).frequencies());
    store_.end_loading();
    info_.device_memory = free_memory();
  }

  /// What is free for pages and states once such steps have all else that they need: a workspace, graphs, and the code
  /// of our kernels and of cuBLAS's. Only a trial shows what those take. It gives up any pool that it had.
  Bytes memory_for_pool(PoolExtent steps) {
    steps.budget = steps.pages = steps.slots = steps.saved_states = 0;
    make_pool(steps);
    const Bytes free = free_memory();
    prepared_.reset();
    pool_.reset();
    return free;
  }

  const BackendInfo& info() const override { return info_; }

  Bytes size_of(const PoolItem& item) const override {
    const bool has_mtp_output = info_.has_mtp && std::holds_alternative<SlotId>(item);
    return pool().size_of(item) + (has_mtp_output ? mtp_outputs().bytes().stride : 0);
  }

  std::unique_ptr<KvEditor> edit(const PageTable& table) override {
    Pool& edited = pool();
    return std::make_unique<DeviceKvEditor>(edited, stream_, threads_, prepared_->workspace.idle(), staging_, table);
  }

 private:
  /// What depends on the size of the largest step.
  struct Prepared {
    StepLimits limits;
    Workspace workspace;
    std::vector<std::pair<StepSizes, Graph>> graphs;  ///< In rising order of rows, and then of attention's tasks.
  };

  /// The pinned memory of one step.
  struct Mailbox {
    Samples samples;
    Memory tables = Memory::pinned(Workspace::table_bytes);
  };

  const ModelShape& shape() const override { return model_.shape; }
  const CodecTable& codecs() const override { return codecs_; }
  const KvStore& pages() const override { return pool().host_twin(); }

  Pool& pool() const {
    if (!prepared_) throw Error("the back end has no pool yet");
    return *pool_;
  }

  void make_pool(const PoolExtent& extent) override {
    const StepLimits limits = limits_for(extent.step_tokens, extent.step_sequences, extent.step_drafts);
    stream_.finish();
    newer_.samples.forget();
    prepared_.reset();
    pool_.reset();
    planner_ = Planner(model_.shape, codecs_, info_.batch_invariant);  // It goes by the tuning.
    pool_ = std::make_unique<Pool>(model_.shape, codecs_, extent);
    if (info_.has_mtp) mtp_outputs_ = Memory::on_device(extent.slots * model_.shape.hidden * Bytes{sizeof(float)});
    prepare(limits);
  }

  void settle(const Batch& batch) override {
    for (const Segment& segment : batch.segments) {
      if (segment.drafts > 0 && codecs_.kv_window()) refuse("verify draft tokens under a scheme with a KV window");
      if (segment.chosen_pages != nullptr) refuse("report the pages that a sparse query has chosen");
    }
    pool().settle(stream_, batch);
  }

  void start_copy(const Copy& copy) override {
    if (copier_.is_idle()) stream_.finish();  // Settling may still be moving what is to be copied.
    const Bytes size = pool_->size_of(copy.item);
    copier_.start(copy.direction, pool_->address_of(copy.item), copy.outside.first(size));
    if (std::ssize(copy.outside) == size) return;
    copier_.start(copy.direction, mtp_outputs().bytes()[id_of(copy.item)], copy.outside.subspan(size));
  }

  void finish_copies() override { copier_.finish(); }

  void restore_states(const Batch& batch) override { pool_->restore_states(stream_, batch); }

  std::span<Sample> forward(const Batch& batch) override {
    start(batch, false);
    const std::span<Sample> samples = collect(newer_);
    watcher_.deliver();
    return samples;
  }

  std::span<Sample> forward_ahead(const Batch& batch) override {
    std::swap(newer_, older_);
    const bool waits_first = older_.samples.needs_logits();  // This step would overwrite them.
    const std::span<Sample> samples = waits_first ? collect(older_) : std::span<Sample>{};
    start(batch, true);
    return waits_first ? samples : collect(older_);
  }

  void start(const Batch& batch, bool has_pending_tokens) {
    watcher_.begin_step(stream_, batch);
    planner_.plan(batch, *pool_, watcher_);
    if (!batch.segments.empty()) enqueue_step(batch, has_pending_tokens);
    // Without draft tokens in a state's log, saving need not wait for the host.
    if (planner_.sizes().logged_rows == 0) pool_->save_states(stream_, batch);
    watcher_.copy_sums(stream_);
    newer_.samples.expect(stream_, batch, prepared_->workspace.drawn);
  }

  std::span<Sample> collect(Mailbox& step) {
    return step.samples.collect(stream_, threads_, prepared_->workspace.logits);
  }

  void accept(const Batch& batch, std::span<const int> sample_counts) override {
    const int logged_rows = planner_.sizes().logged_rows;
    if (logged_rows == 0) return;
    planner_.plan_commit(batch, sample_counts);
    kernels_for(send_tables()).commit(logged_rows);
    pool_->save_states(stream_, batch, sample_counts);
    stream_.finish();
  }

  void prepare(const StepLimits& limits) {
    stream_.finish();
    prepared_.reset();
    prepared_ = std::make_unique<Prepared>(Prepared{limits, Workspace(stream_, model_.shape, codecs_, limits)});
    newer_.samples.reserve(limits.logit_rows());
    older_.samples.reserve(limits.logit_rows());
    matmul_.use_scratch(prepared_->workspace.expansion, prepared_->workspace.expansion_values);
    for (int rows = 1; info_.graphs && rows <= std::min(limits.sequences, largest_graph); rows = bucket_of(rows + 1)) {
      for (const StepSizes& sizes : planner_.decoding_sizes(rows)) {
        prepared_->graphs.emplace_back(sizes, stream_.capture([&] { enqueue(sizes); }));
      }
    }
    // A kernel's code is loaded at its first launch, and cuBLAS has other kernels for other sizes. Recording loads them
    // too, so no timed step has to.
    for (int rows = limits.rows; rows > 1; rows = rows * 3 / 4) {
      const int chunks = has_chunked_form(model_.shape, codecs_) ? 1 : 0;
      const StepSizes one_of_each{.rows = rows,
                                  .attention_tasks = 1,
                                  .split_rows = 1,
                                  .stepwise_runs = model_.shape.hybrid() ? 1 : 0,
                                  .chunked_runs = chunks,
                                  .chunks = chunks,
                                  .logit_rows = 1,
                                  .sparse_rows = 1,
                                  .filled_pages = 1};
      stream_.record_and_drop([&] {
        fill_in_pending_tokens(stream_, nullptr, nullptr);
        enqueue(one_of_each);
      });
    }
    stream_.finish();
  }

  Forward kernels_for(const StepSizes& sizes, const Watcher* watcher = nullptr) {
    return {stream_, matmul_, model_, *pool_, prepared_->workspace, sizes, watcher};
  }

  void enqueue(const StepSizes& sizes, const Watcher* watcher = nullptr) {
    kernels_for(sizes, watcher).run(prepared_->workspace.drawn);
  }

  /// For the planner's step. A later pass of it needs what this one leaves in the workspace, and so must find room
  /// enough: it has no more rows.
  void make_room(const Batch& batch) {
    const StepSizes sizes = planner_.sizes();
    const std::int64_t sequences = std::ssize(batch.segments);
    Tokens drafts = 0;
    for (const Segment& segment : batch.segments) {
      drafts += segment.drafts;
    }
    const StepLimits old = prepared_->limits;
    if (sizes.rows <= old.rows && sequences <= old.sequences && drafts <= old.drafts &&
        sizes.logged_rows <= old.logged_rows) {
      return;
    }
    StepLimits limits = limits_for(std::max(sizes.rows, old.rows), std::max<std::int64_t>(sequences, old.sequences),
                                   std::max<Tokens>(drafts, old.drafts));
    limits.logged_rows = std::max({limits.logged_rows, sizes.logged_rows, old.logged_rows});
    prepare(limits);
  }

  void grow(Memory& on_device, Bytes size) {
    if (size <= on_device.size()) return;
    stream_.finish();
    on_device = {};
    on_device = Memory::on_device(2 * size);
  }

  /// Graphs know only where the StepTables is. Its lists may move, so no graph is built anew for their sake.
  StepSizes send_tables() {
    const Bytes bytes = planner_.write(nullptr, nullptr);
    if (bytes > newer_.tables.size()) newer_.tables = Memory::pinned(2 * bytes);
    if (bytes > Workspace::table_bytes) grow(long_tables_, bytes);
    grow(page_scores_, planner_.page_scores() * Bytes{sizeof(float)});
    std::byte* const usual = prepared_->workspace.tables;
    std::byte* const lists = bytes <= Workspace::table_bytes ? usual : long_tables_.data();
    planner_.write(newer_.tables.data(), lists, page_scores_.data<float>());
    stream_.copy(lists, newer_.tables.data(), bytes);
    if (lists != usual) stream_.copy(usual, newer_.tables.data(), sizeof(StepTables));
    return planner_.sizes();
  }

  void enqueue_step(const Batch& batch, bool has_pending_tokens) {
    make_room(batch);
    const StepSizes sizes = send_tables();
    if (has_pending_tokens) {
      fill_in_pending_tokens(stream_, reinterpret_cast<const StepTables*>(prepared_->workspace.tables),
                             older_.samples.drawn());
    }
    const auto graph = std::ranges::find_if(prepared_->graphs, [&](const auto& one) {
      const StepSizes& most = one.first;
      return sizes.rows <= most.rows && sizes.attention_tasks <= most.attention_tasks &&
             sizes.split_rows <= most.split_rows;
    });
    if (watcher_.has_work()) {
      enqueue(sizes, &watcher_);
    } else if (sizes.rows == std::ssize(batch.segments) && graph != prepared_->graphs.end()) {
      stream_.replay(graph->second);
    } else {
      enqueue(sizes);
    }
  }

  RowView<float> mtp_outputs() const { return {mtp_outputs_.data<float>(), model_.shape.hidden}; }

  void advance_mtp(const Batch& batch, std::span<const int> sources) override {
    planner_.plan(batch, *pool_, watcher_, sources);
    if (sources.empty()) make_room(batch);
    kernels_for(send_tables()).advance_mtp(mtp_outputs(), !sources.empty());
    stream_.finish();
  }

  std::span<const Sample> draft_with_mtp(const Batch& batch) override {
    planner_.plan(batch, *pool_, watcher_);
    make_room(batch);
    kernels_for(send_tables()).draft(mtp_outputs(), prepared_->workspace.drawn);
    newer_.samples.expect(stream_, batch, prepared_->workspace.drawn);
    return collect(newer_);
  }

  BackendInfo info_;
  CodecTable codecs_;
  ThreadPool threads_;  ///< For loading, and for log-probabilities.
  Stream stream_;
  Matmul matmul_;
  WeightStore store_;
  Copier copier_;
  DeviceModel model_;
  Watcher watcher_;
  Planner planner_;
  std::unique_ptr<Pool> pool_;
  std::unique_ptr<Prepared> prepared_;
  Mailbox newer_;
  Mailbox older_;
  Memory page_scores_;
  Memory long_tables_;  ///< On the device, for a step whose lists do not fit in the workspace.
  Memory mtp_outputs_;  ///< By slot.
  DeviceKvEditor::Staging staging_;
};

}  // namespace
}  // namespace gpu

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const CodecTable& codecs,
                                           const BackendOptions& options) {
  if (!options.instruction_set.empty()) gpu::refuse("take an instruction set; that is for 'cpu'");
  gpu::device();  // Refuses a machine without a GPU first.
  gpu::check_shape(model.shape);
  const gpu::PoolFormat refuses_before_loading(model.shape, codecs, fitting_block_size(codecs, 1));
  return std::make_unique<gpu::CudaBackend>(model, codecs, options);
}

std::string gpu_name() { return gpu::device().name; }

Bytes gpu_pool_room(const ModelShape& shape, const CodecTable& codecs, const PoolExtent& extent,
                    const BackendOptions& options, Backend* loaded, double share_of_free) {
  auto* backend = dynamic_cast<gpu::CudaBackend*>(loaded);
  const Bytes weights = gpu::resident_bytes(shape, codecs);
  const Bytes all = backend != nullptr ? backend->info().device_memory.value_or(0) + weights : gpu::free_memory();
  gpu::check_shape(shape);
  const gpu::PoolFormat format(shape, codecs, extent.block_size);
  const Bytes not_ours = all - static_cast<Bytes>(share_of_free * static_cast<double>(all)) + gpu::spare_bytes;
  const Bytes workspace = gpu::Workspace::bytes(
      shape, codecs, gpu::limits_for(extent.step_tokens, extent.step_sequences, extent.step_drafts));
  const Bytes at_most =
      all - not_ours - weights - workspace - format.recoding_bytes - gpu::Arena::size_for(format.strides, 0);
  if (at_most <= 0) return at_most;

  std::optional<gpu::CudaBackend> blank;
  if (backend == nullptr) {
    backend = &blank.emplace(shape, codecs, options);
    gpu::BlankWeights sizes(shape, codecs);
    backend->load(sizes, shape.vocabulary);
  }
  const Bytes room = backend->memory_for_pool(extent) - not_ours;
  return room <= 0 ? room : static_cast<Bytes>(static_cast<double>(room) / format.overhead);
}

}  // namespace serve::detail
