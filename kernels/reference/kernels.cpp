#include "kernels/reference/kernels.hpp"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <numeric>

#include <Kokkos_Core.hpp>

#include "kernels/sparse_reads.hpp"

namespace serve::detail {
namespace {

/// Codecs are host code, so these loops are too.
using Space = Kokkos::DefaultHostExecutionSpace;
using Floats = std::vector<float>;

template <class Body>
void parallel_for(const char* label, int count, const Body& body) {
  Kokkos::parallel_for(label, Kokkos::RangePolicy<Space>(0, count), body);
  Space().fence();
}

/// A program that uses Kokkos itself keeps charge of it.
void start_kokkos() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (Kokkos::is_initialized()) return;
    Kokkos::initialize();
    std::atexit([] { Kokkos::finalize(); });
  });
}

/// Sixteen running sums lose less than one would, and need not wait for each other.
float dot(const float* left, const float* right, int count) {
  constexpr int ways = 16;
  float sums[ways] = {};
  int i = 0;
  for (; i + ways <= count; i += ways) {
    for (int way = 0; way < ways; ++way) {
      sums[way] += left[i + way] * right[i + way];
    }
  }
  return std::inner_product(left + i, left + count, right + i, std::accumulate(sums, sums + ways, 0.0F));
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
float silu(float x) { return x * sigmoid(x); }
float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

void rms_norm(const float* input, const Floats& factors, float epsilon, float* output) {
  const int size = static_cast<int>(factors.size());
  const float scale = 1 / std::sqrt(dot(input, input, size) / static_cast<float>(size) + epsilon);
  for (int i = 0; i < size; ++i) {
    output[i] = input[i] * scale * factors[i];
  }
}

/// The epsilon is inside the root, and is no field of the config.
Floats unit_vector(const float* input, int size) {
  const float scale = 1 / std::sqrt(dot(input, input, size) + 1e-6F);
  Floats result(input, input + size);
  for (float& value : result) {
    value *= scale;
  }
  return result;
}

void normalise_and_rotate(const ModelShape& shape, const Floats& norm, const float* angles, float* head) {
  if (!norm.empty()) rms_norm(head, norm, shape.norm_epsilon, head);
  const int pairs = shape.attention().rotary_size / 2;
  for (int i = 0; i < pairs; ++i) {
    const float first = head[i];
    const float second = head[pairs + i];
    head[i] = first * angles[i] - second * angles[pairs + i];
    head[pairs + i] = second * angles[i] + first * angles[pairs + i];
  }
}

void softmax(Floats& scores) {
  const float largest = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (float& score : scores) {
    score = std::exp(score - largest);
    total += score;
  }
  for (float& score : scores) {
    score /= static_cast<float>(total);
  }
}

struct Visible {
  Tokens count;
  float* keys;
  float* values;
};

/// What the query at `position` attends to, in scratch that lasts until this thread's next call: the tokens before its
/// window as their codecs decode them, and the rest as the window has them.
Visible visible_to(const KernelContext& context, int layer, const Segment& segment, int kv_head, Tokens position) {
  const int size = context.shape.attention().head_size;
  const int layer_head = context.kv.first_layer_head(layer) + kv_head;
  const Tokens count = segment.kv.index_of(layer_head, position) + 1;
  const Tokens paged = std::min(count, context.windows.start(position));
  thread_local Scratch<float> scratch;
  const Visible seen{count, scratch.take(2 * count * size), scratch.data() + count * size};
  const auto decode = [&](const AnyCodec& codec, std::byte* KvPlace::* half, float* rows) {
    for (Tokens index = 0; index < paged; index += codec.rows()) {
      const KvPlace place = context.kv.place(segment.kv, layer_head, index);
      codec.decode(place.*half + codec.bytes(place.token, size), size, rows + index * size);
    }
  };
  decode(context.codecs.keys(layer), &KvPlace::keys, seen.keys);
  decode(context.codecs.values(layer), &KvPlace::values, seen.values);
  if (paged == count) return seen;
  const WindowStore::Span window = context.windows.from(segment, kv_head, paged);
  std::copy_n(window.keys, (count - paged) * size, seen.keys + paged * size);
  std::copy_n(window.values, (count - paged) * size, seen.values + paged * size);
  return seen;
}

/// Leaves only the tokens of the pages that one KV head's `queries` choose together, and gives those pages.
std::vector<int> read_sparsely(const KernelContext& context, const SparseRead& sparse, const PageTable& table,
                               int layer_head, const Rows& queries, Visible& seen) {
  const int size = queries.width;
  const Tokens page = sparse.budget.page;
  RowBuffer buffer;
  const Rows probes = buffer.rows(queries.count, sparse.summary_values(size));
  make_probes(sparse, queries, probes);
  Floats scores((seen.count - 1) / page);
  Floats summary(probes.width);
  for (Tokens index = 0; index < std::ssize(scores); ++index) {
    AnyCodec(Bf16Codec{})
        .decode(context.kv.summaries(table, layer_head, index * page).data(), probes.width, summary.data());
    for (int query = 0; query < probes.count; ++query) {
      const float score = dot(probes[query], summary.data(), probes.width);
      scores[index] = query == 0 ? score : pooled(sparse.budget.pooling, scores[index], score);
    }
  }
  std::vector<int> chosen(sparse.budget.pages());
  choose_pages(sparse.budget, scores, chosen.data());
  Tokens kept = 0;
  for (const int index : chosen) {
    const Tokens count = std::min(page, seen.count - index * page);
    for (float* rows : {seen.keys, seen.values}) {
      std::memmove(rows + kept * size, rows + index * page * size, count * size * sizeof(float));
    }
    kept += count;
  }
  seen.count = kept;
  return chosen;
}

/// What each column lacks of giving the value for the key, once the state has decayed, times the learning rate.
/// The state is a row-major key x value matrix.
Floats corrections_for(const Floats& key, const float* value, int size, float decay, float rate, const Floats& state) {
  Floats corrections(size);
  for (int column = 0; column < size; ++column) {
    float recalled = 0;
    for (std::size_t row = 0; row < key.size(); ++row) {
      recalled += state[row * size + column] * decay * key[row];
    }
    corrections[column] = rate * (value[column] - recalled);
  }
  return corrections;
}

void update_state(const Floats& key, const Floats& corrections, float decay, Floats& state) {
  float* value = state.data();
  for (const float factor : key) {
    for (const float correction : corrections) {
      *value = *value * decay + factor * correction;
      ++value;
    }
  }
}

void read_state(const Floats& state, const Floats& query, int size, float* output) {
  for (int column = 0; column < size; ++column) {
    float sum = 0;
    for (std::size_t row = 0; row < query.size(); ++row) {
      sum += state[row * size + column] * query[row];
    }
    output[column] = sum / std::sqrt(static_cast<float>(query.size()));
  }
}

/// The band that holds `row`, in scratch that lasts until this thread's next call.
const float* decoded_band(const ReferenceKernels::Matrix& matrix, int row) {
  const MatrixFormat& format = matrix.format;
  thread_local Scratch<float> scratch;
  float* band = scratch.take(format.codec.rows() * format.inputs);
  format.codec.decode(matrix.blocks.data() + row / format.codec.rows() * format.band_bytes(), format.inputs, band);
  return band;
}

void multiply(const Rows& input, const ReferenceKernels::Weights& linear, const Rows& output) {
  const int band_rows = linear.matrix.format.codec.rows();
  parallel_for("project", ceil_div(output.width, band_rows), [&](int band) {
    const int first = band * band_rows;
    const float* weights = decoded_band(linear.matrix, first);
    for (int out = first; out < std::min(first + band_rows, output.width); ++out) {
      const float bias = linear.bias.empty() ? 0 : linear.bias[out];
      for (int row = 0; row < input.count; ++row) {
        output[row][out] = dot(weights + (out - first) * input.width, input[row], input.width) + bias;
      }
    }
  });
}

}  // namespace

ReferenceKernels::ReferenceKernels(KernelContext& context) : context_(context) { start_kokkos(); }

ReferenceKernels::Matrix ReferenceKernels::load_matrix(MatrixSource& reader, const std::string& name) {
  const MatrixFormat format = reader.format(name);
  std::vector<std::byte> stored(format.bytes());
  reader.read_matrix(name, [&](int first_row, int rows, const std::byte* blocks) {
    std::memcpy(&stored[format.codec.bytes(first_row, format.inputs)], blocks, format.codec.bytes(rows, format.inputs));
  });
  matrix_bytes_ += format.bytes();
  return {format, std::move(stored)};
}

int ReferenceKernels::threads() { return Space().concurrency(); }

void ReferenceKernels::embed(const Matrix& embedding, std::span<const TokenId> tokens, const Rows& output) const {
  parallel_for("embed", output.count, [&](int row) {
    const int row_in_band = tokens[row] % embedding.format.codec.rows();
    std::copy_n(decoded_band(embedding, tokens[row]) + row_in_band * output.width, output.width, output[row]);
  });
}

void ReferenceKernels::rotary_angles(std::span<const Tokens> positions, const Rows& output) const {
  parallel_for("rotary_angles", output.count, [&](int row) { context_.rotary.angles(positions[row], output[row]); });
}

void ReferenceKernels::copy(const Rows& input, const Rows& output) const {
  parallel_for("copy", input.count, [&](int row) { std::copy_n(input[row], input.width, output[row]); });
}

void ReferenceKernels::normalise(const Rows& input, const Vector& factors, const Rows& output) const {
  const float epsilon = context_.shape.norm_epsilon;
  parallel_for("normalise", input.count, [&](int row) { rms_norm(input[row], factors, epsilon, output[row]); });
}

void ReferenceKernels::project(const Rows& input,
                               std::initializer_list<Projection<ReferenceKernels>> projections) const {
  for (const auto& [linear, output] : projections) {
    multiply(input, linear, output);
  }
}

void ReferenceKernels::project_and_add(const Rows& input, const Weights& linear, const Rows& sum) {
  const Rows product = product_.rows(sum.count, sum.width);
  multiply(input, linear, product);
  parallel_for("add", sum.count, [&](int row) {
    for (int i = 0; i < sum.width; ++i) {
      sum[row][i] += product[row][i];
    }
  });
}

void ReferenceKernels::project_gated(const Rows& input, const Weights& gate, const Weights& up, const Rows& output) {
  const Rows gates = product_.rows(output.count, output.width);
  project(input, {{gate, gates}, {up, output}});
  parallel_for("gate", output.count, [&](int row) {
    for (int i = 0; i < output.width; ++i) {
      output[row][i] *= silu(gates[row][i]);
    }
  });
}

void ReferenceKernels::store_keys_values(int layer, const Pass& pass, const Vector& norm, const Rows& angles,
                                         const Rows& keys, const Rows& values) const {
  const int heads = context_.shape.attention().kv_heads;
  const int size = context_.shape.attention().head_size;
  const AnyCodec& key_codec = context_.codecs.keys(layer);
  const AnyCodec& value_codec = context_.codecs.values(layer);
  parallel_for("rotate_keys", pass.rows * heads, [&](int task) {
    normalise_and_rotate(context_.shape, norm, angles[task / heads], keys[task / heads] + task % heads * size);
  });
  if (context_.windows.enabled()) {
    return parallel_for("store_in_windows", static_cast<int>(pass.pieces.size()) * heads, [&](int task) {
      context_.windows.take(layer, pass.pieces[task / heads], task % heads, keys, values);
    });
  }
  parallel_for("store_keys_values", pass.rows * heads, [&](int task) {
    const int row = task / heads;
    const int first = task % heads * size;
    const int layer_head = context_.kv.first_layer_head(layer) + task % heads;
    const Piece& piece = pass.piece_at(row);
    const Site site{layer, piece.position_at(row), first};
    const Tokens index = piece.segment->kv.index_of(layer_head, site.position);
    const KvPlace place = context_.kv.place(piece.segment->kv, layer_head, index);
    key_codec.encode(keys[row] + first, size, site, place.keys + key_codec.bytes(place.token, size));
    value_codec.encode(values[row] + first, size, site, place.values + value_codec.bytes(place.token, size));
  });
  summarise_filled_pages(context_, layer, pass);
}

void ReferenceKernels::attend(int layer, const Pass& pass, const Vector& norm, const Rows& angles, const Rows& queries,
                              const Rows& output) const {
  const AttentionShape& shape = context_.shape.attention();
  const int size = shape.head_size;
  const int group = shape.query_heads / shape.kv_heads;
  const auto query_of = [&](int row, int head) { return queries[row] + head * size * (shape.gated ? 2 : 1); };
  parallel_for("rotate_queries", pass.rows * shape.query_heads, [&](int task) {
    const int row = task / shape.query_heads;
    normalise_and_rotate(context_.shape, norm, angles[row], query_of(row, task % shape.query_heads));
  });
  parallel_for("attend", pass.rows * shape.query_heads, [&](int task) {
    const int row = task / shape.query_heads;
    const int head = task % shape.query_heads;
    const Piece& piece = pass.piece_at(row);
    const float* query = query_of(row, head);
    const int kv_head = head / group;
    Visible seen = visible_to(context_, layer, *piece.segment, kv_head, piece.position_at(row));
    if (const SparseRead* sparse = sparse_read_at(context_, layer, *piece.segment, piece.position_at(row))) {
      Floats scaled(std::size_t{1} * group * size);
      for (int i = 0; i < group * size; ++i) {
        scaled[i] = query_of(row, kv_head * group + i / size)[i % size] / std::sqrt(static_cast<float>(size));
      }
      const int layer_head = context_.kv.first_layer_head(layer) + kv_head;
      const std::vector<int> chosen =
          read_sparsely(context_, *sparse, piece.segment->kv, layer_head, {scaled.data(), group, size, size}, seen);
      if (head % group == 0) report_pages(*piece.segment, layer_head, piece.position_at(row), chosen);
    }
    Floats scores(seen.count);
    for (Tokens index = 0; index < seen.count; ++index) {
      scores[index] = dot(query, seen.keys + index * size, size) / std::sqrt(static_cast<float>(size));
    }
    softmax(scores);
    if (const Watch* watch = piece.segment->watch) {
      if (const Tokens position = piece.position_at(row); position >= watch->queries.from) {
        std::copy_n(query, size, watch->queries.at(context_.shape.ordinal_of(layer), position) + head * size);
      }
      for (Tokens index = 0; !watch->attention.empty() && index < seen.count; ++index) {
        add_weight(watch->attention[context_.kv.first_layer_head(layer) + kv_head][index], whole_weight(scores[index]));
      }
    }

    float* result = output[row] + head * size;
    std::fill_n(result, size, 0.0F);
    for (Tokens index = 0; index < seen.count; ++index) {
      for (int i = 0; i < size; ++i) {
        result[i] += scores[index] * seen.values[index * size + i];
      }
    }
    for (int i = 0; shape.gated && i < size; ++i) {
      result[i] *= sigmoid(query[size + i]);
    }
  });
}

void ReferenceKernels::delta_net(int layer, const Pass& pass, const DeltaNetWeights<ReferenceKernels>& weights,
                                 const DeltaNetInputs& inputs, const Rows& output) const {
  const int pieces = static_cast<int>(pass.pieces.size());
  const int heads = context_.shape.delta_net().value_heads;
  if (inputs.hidden.count > 0) project(inputs.hidden, {{weights.gate, inputs.gates}});
  parallel_for("convolve", pieces, [&](int piece) { convolve(layer, pass.pieces[piece], weights.taps, inputs.qkv); });
  parallel_for("delta_rule", pieces * heads,
               [&](int task) { run_head(layer, pass.pieces[task / heads], task % heads, weights, inputs, output); });
}

/// Replaces the piece's rows of `qkv` by their convolution.
void ReferenceKernels::convolve(int layer, const Piece& piece, const Vector& taps, const Rows& qkv) const {
  const AnyCodec& codec = context_.codecs.conv_window();
  const SlotId slot = piece.segment->state.slot;
  const int channels = qkv.width;
  const int earlier = context_.shape.delta_net().conv_taps - 1;
  Floats history((earlier + piece.count) * channels);
  for (int i = 0; i < earlier; ++i) {
    codec.decode(context_.states.window_row(slot, layer, piece.start - earlier + i), channels, &history[i * channels]);
  }
  std::vector<std::byte> unkept(codec.bytes(1, channels));
  for (int token = 0; token < piece.count; ++token) {
    const Tokens position = piece.start + token;
    const bool kept = earlier > 0 && token < piece.firm();
    std::byte* encoded = kept ? context_.states.window_row(slot, layer, position) : unkept.data();
    float* values = qkv[piece.row + token];
    codec.encode(values, channels, {layer, position}, encoded);
    codec.decode(encoded, channels, &history[(earlier + token) * channels]);
    for (int channel = 0; channel < channels; ++channel) {
      float sum = 0;
      for (int tap = 0; tap <= earlier; ++tap) {
        sum += taps[tap * channels + channel] * history[(token + tap) * channels + channel];
      }
      values[channel] = silu(sum);
    }
  }
}

void ReferenceKernels::run_head(int layer, const Piece& piece, int head,
                                const DeltaNetWeights<ReferenceKernels>& weights, const DeltaNetInputs& inputs,
                                const Rows& output) const {
  const DeltaNetShape& shape = context_.shape.delta_net();
  const StateStore& states = context_.states;
  const StateFormat& format = states.format();
  const SlotId slot = piece.segment->state.slot;
  const int size = shape.value_size;
  const int key_head = head / (shape.value_heads / shape.key_heads);
  std::byte* stored = states.matrix(slot, layer, head);
  std::vector<std::byte> unkept(format.bytes());
  Floats state(format.floats());
  format.decode(stored, state.data());
  Floats key(shape.key_size);
  Floats corrections(size);
  float decay = 0;
  for (int index = 0; index < states.waiting_updates(piece.start); ++index) {
    states.read_update(slot, layer, head, index, {key.data(), corrections.data(), &decay});
    update_state(key, corrections, decay, state);
  }
  for (int token = 0; token < piece.count; ++token) {
    const int row = piece.row + token;
    const Floats query = unit_vector(inputs.qkv[row] + key_head * shape.key_size, shape.key_size);
    key = unit_vector(inputs.qkv[row] + shape.key_width() + key_head * shape.key_size, shape.key_size);
    const float* value = inputs.qkv[row] + 2 * shape.key_width() + head * size;
    const float step = softplus(inputs.decay_rates[row][head] + weights.dt_bias[head]);
    decay = std::exp(-std::exp(weights.a_log[head]) * step);
    corrections = corrections_for(key, value, size, decay, sigmoid(inputs.learning_rates[row][head]), state);
    update_state(key, corrections, decay, state);

    if (inputs.gates.count > 0) {
      float* result = output[row] + head * size;
      read_state(state, query, size, result);
      rms_norm(result, weights.norm, context_.shape.norm_epsilon, result);
      for (int i = 0; i < size; ++i) {
        result[i] *= silu(inputs.gates[row][head * size + i]);
      }
    }
    if (const int waiting = states.waiting_updates(piece.start + token + 1); waiting > 0) {
      if (token < piece.firm())
        states.write_update(slot, layer, head, waiting - 1, {key.data(), corrections.data(), &decay});
      continue;
    }
    std::byte* encoded = token < piece.firm() ? stored : unkept.data();
    format.encode(state.data(), {layer, piece.start + token, head * shape.key_size * size}, encoded);
    format.decode(encoded, state.data());
  }
}

}  // namespace serve::detail
