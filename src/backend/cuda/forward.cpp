#include "src/backend/cuda/forward.hpp"

#include "src/backend/layer_sequence.hpp"
#include "src/backend/weight_reader.hpp"

namespace serve::detail::gpu {
namespace {

Forward::Projected columns_of(Linears linears, Activations rows) {
  Forward::Projected results;
  int column = 0;
  for (std::size_t i = 0; const Linear<WeightStore>* linear : linears) {
    results.at(i++) = rows.from_column(column);
    column += linear->matrix.packed.strips() * strip_outputs;
  }
  return results;
}

}  // namespace

Bytes matrix_bytes(const ModelShape& shape, const CodecTable& codecs) {
  Bytes bytes = 0;
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (tensor.role) bytes += stored_bytes(format_of(tensor, codecs).lowered());
  }
  return bytes;
}

Forward::Forward(Stream& stream, Matmul& matmul, const DeviceModel& model, const Pool& pool, const Workspace& workspace,
                 const StepSizes& sizes, const Watcher* watcher)
    : stream_(stream),
      matmul_(matmul),
      model_(model),
      shape_(model.shape),
      pool_(pool),
      work_(workspace),
      step_(reinterpret_cast<const StepTables*>(workspace.tables)),
      sizes_(sizes),
      watcher_(watcher) {}

void Forward::run(TokenId* tokens) {
  run_model(shape_, *this);
  if (sizes_.logit_rows == 0) return;
  Norm outputs = norm_by(model_.weights.final_norm.data());
  outputs.picks = &step_->logit_rows;
  sample(outputs, tokens);
}

void Forward::embed() { embed(model_.weights.layers.front().mixer_norm.data(), work_.normalised); }

void Forward::mix(int layer, const AttentionShape& /*shape*/) {
  const LayerWeights<WeightStore>& weights = model_.weights.layers[layer];
  attention(layer, project({&weights.attention.query, &weights.attention.key, &weights.attention.value}));
  add(work_.attended, weights.attention.output, weights.mlp_norm.data());
}

void Forward::mix(int layer, const DeltaNetShape& /*shape*/) {
  const DeltaNetWeights<WeightStore>& net = model_.weights.layers[layer].delta_net;
  delta_net(layer, project({&net.qkv, &net.gate, &net.learning_rate, &net.decay_rate}));
  const RowView<std::byte> log = log_of(layer, sizes_.logged_rows).bytes();
  copy_rows(stream_, {work_.projected.bytes(), &step_->logged_rows, log, nullptr, log.stride}, sizes_.logged_rows);
  add(work_.recalled, net.output, model_.weights.layers[layer].mlp_norm.data());
}

/// The next layer's norm is fused into the last product.
void Forward::feed_forward(int layer, const MlpShape& /*shape*/) {
  const std::vector<LayerWeights<WeightStore>>& layers = model_.weights.layers;
  mlp(layers[layer]);
  add(work_.inner, layers[layer].down, layer + 1 < shape_.own_layers() ? layers[layer + 1].mixer_norm.data() : nullptr);
}

Activations Forward::log_of(int layer, int logged_rows) const {
  return {work_.draft_log[shape_.ordinal_of(layer) * logged_rows], work_.draft_log.stride};
}

void Forward::commit(int logged_rows) {
  logged_rows_ = logged_rows;
  replay_accepted_drafts(shape_, *this);
}

void Forward::replay(int layer) {
  const DeltaNetWeights<WeightStore>& net = model_.weights.layers[layer].delta_net;
  delta_net(layer, columns_of({&net.qkv, &net.gate, &net.learning_rate, &net.decay_rate}, log_of(layer, logged_rows_)));
}

void Forward::advance_mtp(RowView<float> by_slot, bool has_sources) {
  const MtpWeights<WeightStore>& head = model_.weights.mtp;
  Norm outputs = norm_by((has_sources ? model_.weights.final_norm : head.final_norm).data());
  if (!has_sources) outputs.residual = by_slot;
  outputs.picks = has_sources ? &step_->sources : &step_->slots;
  normalise(stream_, outputs, sizes_.rows);
  run_mtp_head(shape_, *this);
  const RowView<std::byte> kept = by_slot.bytes();
  copy_rows(stream_, {work_.residual.bytes(), &step_->last_rows, kept, &step_->slots, kept.stride}, sizes_.segments);
}

void Forward::join_mtp_inputs() {
  const MtpWeights<WeightStore>& head = model_.weights.mtp;
  Norm hidden = norm_by(head.hidden_norm.data());
  hidden.embeddings = work_.normalised;
  hidden.output = work_.joined.from_column(shape_.hidden);
  normalise(stream_, hidden, sizes_.rows);
  embed(head.embedding_norm.data(), work_.joined);
  matmul_.multiply(
      {&head.input},
      {.input = work_.joined, .rows = sizes_.rows, .ending = Ending::store_fp32, .wide_output = work_.residual});

  normalise(stream_, norm_by(model_.weights.layers.back().mixer_norm.data()), sizes_.rows);
}

void Forward::draft(RowView<float> by_slot, TokenId* tokens) {
  Norm outputs = norm_by(model_.weights.mtp.final_norm.data());
  outputs.residual = by_slot;
  outputs.picks = &step_->slots;
  sample(outputs, tokens);
}

void Forward::embed(const float* factors, Activations output) {
  const WeightStore::Matrix& embedding = model_.weights.embedding();
  if (embedding.packed.form == Form::generic) {
    embedding.kernels.expand_rows(stream_, embedding.codec.object(), embedding.encoded, &step_->tokens, sizes_.rows,
                                  work_.normalised);
  } else {
    expand_rows(stream_, embedding.packed, &step_->tokens, sizes_.rows, work_.normalised);
  }
  Norm norm = norm_by(factors);
  norm.embeddings = work_.normalised;
  norm.output = output;
  normalise(stream_, norm, sizes_.rows);
}

void Forward::attention(int layer, const Projected& projected) {
  const AttentionShape& shape = shape_.attention();
  const CacheFormat& format = pool_.format().caches[layer];
  const AttentionWeights<WeightStore>& weights = model_.weights.layers[layer].attention;
  Attention attention{.step = step_,
                      .layer = layer,
                      .first_layer_head = pool_.host_twin().first_layer_head(layer),
                      .query_heads = shape.query_heads,
                      .kv_heads = shape.kv_heads,
                      .head_size = shape.head_size,
                      .rotary_size = shape.rotary_size,
                      .gated = shape.gated,
                      .epsilon = shape_.norm_epsilon,
                      .frequencies = model_.rotary_frequencies.data(),
                      .query_norm = weights.query_norm.data(),
                      .key_norm = weights.key_norm.data(),
                      .queries = projected[0],
                      .keys = projected[1],
                      .values = projected[2],
                      .output = work_.attended,
                      .cache = format.cache,
                      .parts = work_.parts,
                      .part_weights = work_.part_weights,
                      .ring_tokens = pool_.format().ring_tokens,
                      .rings_offset = format.rings_offset,
                      .is_sparse = format.sparse != nullptr,
                      .filled_keys = work_.filled_keys};
  attention.cache.pages = pool_.pages();
  format.kernels.store(stream_, attention, sizes_, format.key_codec, format.value_codec);
  if (attention.is_sparse) choose_pages_to_read(attention, format);
  format.kernels.attend(stream_, attention, sizes_, format.key_codec, format.value_codec);
  merge_parts(stream_, attention, sizes_);
  if (attention.ring_tokens > 0) advance_rings(stream_, attention, sizes_);
  if (watcher_ == nullptr) return;
  format.kernels.weigh(stream_, attention, sizes_, format.key_codec, format.value_codec);
  watcher_->copy_rows(stream_, shape_.ordinal_of(layer), attention.queries, work_.residual);
}

void Forward::choose_pages_to_read(const Attention& attention, const CacheFormat& format) {
  const SparseRead& sparse = *format.sparse;
  const SparseLayer layer{.attention = attention,
                          .summary_values = sparse.summary_values(attention.head_size),
                          .budget_pages = sparse.budget.pages(),
                          .first_pages = sparse.budget.first_pages,
                          .pools_by_sum = sparse.budget.pooling == ReadBudget::Pooling::sum};
  format.kernels.unpack_filled(stream_, attention, sizes_, format.key_codec, format.value_codec);
  format.sparse_kernels.summarise(stream_, layer, sizes_, sparse.object.get());
  format.sparse_kernels.score(stream_, layer, sizes_, sparse.object.get());
  choose_pages(stream_, layer, sizes_);
}

void Forward::delta_net(int layer, const Projected& projected) {
  const DeltaNetShape& shape = shape_.delta_net();
  const StateFormat& format = pool_.format().live;
  const DeltaNetWeights<WeightStore>& weights = model_.weights.layers[layer].delta_net;
  const DeltaNet net{.step = step_,
                     .layer = layer,
                     .key_heads = shape.key_heads,
                     .value_heads = shape.value_heads,
                     .key_size = shape.key_size,
                     .value_size = shape.value_size,
                     .conv_taps = shape.conv_taps,
                     .period = pool_.format().period,
                     .epsilon = shape_.norm_epsilon,
                     .taps = weights.taps.data(),
                     .dt_bias = weights.dt_bias.data(),
                     .a_log = weights.a_log.data(),
                     .norm = weights.norm.data(),
                     .qkv = projected[0],
                     .gates = projected[1],
                     .learning_rates = projected[2],
                     .decay_rates = projected[3],
                     .output = work_.recalled,
                     .layer_offset = pool_.format().rings_bytes +
                                     Bytes{shape_.ordinal_of(layer)} * shape.value_heads * format.record_bytes,
                     .record_bytes = format.record_bytes,
                     .matrix_bytes = format.matrix_bytes,
                     .chunk_scratch = work_.chunks};
  // Each sequence has the kernel that suits it, whatever else the step holds.
  format.kernels.stepwise(stream_, net, sizes_, format.codec.object());
  run_chunked(stream_, net, sizes_);
}

void Forward::mlp(const LayerWeights<WeightStore>& weights) {
  if (matmul_.can_gate(weights.gate, weights.up, sizes_.rows)) {
    const Product gated{.input = work_.normalised, .rows = sizes_.rows, .ending = Ending::gate, .output = work_.inner};
    return matmul_.multiply({&weights.gate, &weights.up}, gated, unfinished_norm_);
  }
  const auto projected = project({&weights.gate, &weights.up});
  apply_gates(stream_, projected[0], projected[1], shape_.mlp().intermediate, sizes_.rows, work_.inner);
}

void Forward::sample(const Norm& outputs, TokenId* tokens) {
  normalise(stream_, outputs, sizes_.logit_rows);
  matmul_.multiply({&model_.weights.head}, {.input = work_.normalised,
                                            .rows = sizes_.logit_rows,
                                            .ending = Ending::store_fp32,
                                            .wide_output = work_.logits});
  draw_tokens(stream_, {step_, work_.logits, model_.text_vocabulary, work_.slices, work_.candidates, tokens},
              sizes_.logit_rows, matmul_.is_batch_invariant());
}

Forward::Projected Forward::project(Linears linears) {
  matmul_.multiply(linears, {.input = work_.normalised, .rows = sizes_.rows, .output = work_.projected},
                   unfinished_norm_);
  return columns_of(linears, work_.projected);
}

void Forward::add(Activations input, const Linear<WeightStore>& linear, const float* next_norm) {
  const bool splits = next_norm != nullptr && matmul_.is_thin(sizes_.rows);
  unfinished_norm_ = {};
  if (splits) unfinished_norm_ = {next_norm, work_.normalised, work_.squares, shape_.hidden, shape_.norm_epsilon};
  matmul_.multiply({&linear},
                   {.input = input, .rows = sizes_.rows, .ending = Ending::add, .wide_output = work_.residual},
                   unfinished_norm_);
  if (next_norm != nullptr && !splits) normalise(stream_, norm_by(next_norm), sizes_.rows);
}

Norm Forward::norm_by(const float* factors) const {
  return {work_.residual, factors, shape_.hidden, shape_.norm_epsilon, work_.normalised};
}

}  // namespace serve::detail::gpu
