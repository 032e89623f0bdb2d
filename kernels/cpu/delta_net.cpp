#include "kernels/cpu/delta_net.hpp"

#include "kernels/cpu/row_operations.hpp"

namespace serve::detail {
namespace {

/// How far ahead inputs are prefetched. A head reads down a column, which the processor does not foresee.
constexpr int tokens_ahead = 4;

/// Scales to length `length`. The epsilon is inside the root, and is no field of the config.
void to_length(const InstructionSet& set, const float* values, int size, float length, float* output) {
  set.scale(values, length / std::sqrt(set.sum_of_squares(values, size) + 1e-6F), nullptr, size, output);
}

float decay_of(float a_log, float step) {
  const float softplus = step > 20 ? step : std::log1p(std::exp(step));
  const float exponent = -std::exp(a_log) * softplus;
  // What is left of the state would be lost in the next sum, but would first go through slow subnormal products.
  return exponent < -50 ? 0 : std::exp(exponent);
}

/// Calls `visit(index in a row-major matrix, index in its strips, count)` for each row of each strip.
template <class Visit>
void for_each_strip_row(const DeltaNetShape& shape, int height, int strip, const Visit& visit) {
  for (int column = 0; column < shape.value_size; column += strip) {
    for (int row = 0; row < shape.key_size; ++row) {
      visit(row * shape.value_size + column, column * height + row * strip, std::min(strip, shape.value_size - column));
    }
  }
}

}  // namespace

DeltaNet::DeltaNet(const InstructionSet& set, KernelContext& context, Matmul& matmul)
    : set_(set),
      context_(context),
      matmul_(matmul),
      convolution_(set, context),
      shape_(context.shape.delta_net()),
      padded_size_(round_up(shape_.value_size, set.strip_width)),
      padded_keys_(round_up(shape_.key_size, context.states.period() > 1 ? group_size : 1)),
      workspaces_(context.threads.size()) {}

void DeltaNet::run(const Pass& pass, const Call& call) {
  const Rows convolved = convolution_.run(pass, call.layer, call.taps, call.inputs.qkv);
  const int heads = shape_.value_heads;
  const int tasks = static_cast<int>(pass.pieces.size()) * heads;
  const auto recur = [&](int task, int thread) {
    run_head(call, pass.pieces[task / heads], convolved, task % heads, workspaces_[thread]);
  };
  if (call.inputs.hidden.count > 0) {
    matmul_.multiply_beside(call.inputs.hidden, call.gate, tasks, recur);
  } else {
    context_.threads.for_each(tasks, recur);
  }
  context_.threads.for_each(call.inputs.gates.count, [&](int row, int) {
    set_.multiply_by_silu(call.output[row], call.inputs.gates[row], shape_.value_width(), call.output[row]);
  });
}

/// Up to the norm.
void DeltaNet::run_head(const Call& call, const Piece& piece, const Rows& convolved, int head,
                        Workspace& workspace) const {
  const int size = shape_.value_size;
  const HeadTokens tokens = gather(call, piece, convolved, head, workspace);
  std::byte* stored = context_.states.matrix(piece.segment->state.slot, call.layer, head);
  const Site site{call.layer, piece.start, head * shape_.key_size * size};
  read_waiting_updates(piece, call.layer, head, tokens);
  if (context_.states.format().in_strips()) {
    recur_in_strips(piece, tokens, site, stored, workspace);
  } else {
    recur_through_codec(piece, tokens, site, stored, workspace);
  }
  write_waiting_updates(piece, call.layer, head, tokens);
  for (int token = 0; call.inputs.gates.count > 0 && token < piece.count; ++token) {
    const int row = piece.row + token;
    prefetch_floats(call.output[std::min(row + tokens_ahead, piece.row + piece.count - 1)] + head * size, size);
    rms_norm(set_, tokens.values[token], call.norm, context_.shape.norm_epsilon, call.output[row] + head * size);
  }
}

DeltaNet::HeadTokens DeltaNet::gather(const Call& call, const Piece& piece, const Rows& convolved, int head,
                                      Workspace& workspace) const {
  const int key_size = shape_.key_size;
  const int first_query = head / (shape_.value_heads / shape_.key_heads) * key_size;
  const int room = context_.states.period() - 1;
  const int width = (room > 0 ? 2 : 1) * padded_size_ + 2 * padded_keys_ + 2;
  const Rows all = workspace.tokens.rows(room + piece.count, width).slice(room, piece.count);
  const HeadTokens tokens{.values = all.columns(0, padded_size_),
                          .queries = all.columns(padded_size_, padded_keys_),
                          .keys = all.columns(padded_size_ + padded_keys_, padded_keys_),
                          .rates = all.columns(width - 2, 2),
                          .corrections = all.columns(padded_size_ + 2 * padded_keys_, room > 0 ? padded_size_ : 0)};
  for (int token = 0; token < piece.count; ++token) {
    const int row = piece.row + token;
    // Past the piece's end, what lies ahead is the next head's.
    const auto channels = [&](int first, int count) {
      const int ahead = token + tokens_ahead;
      prefetch_floats(convolved[piece.row + ahead % piece.count] + first + (ahead < piece.count ? 0 : count), count);
      return convolved[row] + first;
    };
    to_length(set_, channels(first_query, key_size), key_size, 1 / std::sqrt(static_cast<float>(key_size)),
              tokens.queries[token]);
    to_length(set_, channels(shape_.key_width() + first_query, key_size), key_size, 1, tokens.keys[token]);
    std::copy_n(channels(2 * shape_.key_width() + head * shape_.value_size, shape_.value_size), shape_.value_size,
                tokens.values[token]);
    std::fill(tokens.values[token] + shape_.value_size, tokens.values[token] + padded_size_, 0.0F);
    std::fill(tokens.queries[token] + key_size, tokens.queries[token] + padded_keys_, 0.0F);
    std::fill(tokens.keys[token] + key_size, tokens.keys[token] + padded_keys_, 0.0F);
    tokens.rates[token][0] = decay_of(call.a_log[head], call.inputs.decay_rates[row][head] + call.dt_bias[head]);
    tokens.rates[token][1] = 1 / (1 + std::exp(-call.inputs.learning_rates[row][head]));
  }
  return tokens;
}

void DeltaNet::read_waiting_updates(const Piece& piece, int layer, int head, const HeadTokens& tokens) const {
  const int waiting = context_.states.waiting_updates(piece.start);
  for (int index = 0; index < waiting; ++index) {
    const RankOneUpdate update = tokens.update(index - waiting);
    context_.states.read_update(piece.segment->state.slot, layer, head, index, update);
    std::fill(update.key + shape_.key_size, update.key + padded_keys_, 0.0F);
    std::fill(update.corrections + shape_.value_size, update.corrections + padded_size_, 0.0F);
  }
}

void DeltaNet::write_waiting_updates(const Piece& piece, int layer, int head, const HeadTokens& tokens) const {
  const int first = piece.firm() - context_.states.waiting_updates(piece.start + piece.firm());
  for (int token = std::max(first, 0); token < piece.firm(); ++token) {
    context_.states.write_update(piece.segment->state.slot, layer, head, token - first, tokens.update(token));
  }
}

/// `site` is that of the piece's first token. A state that is not kept in strips comes here in fp32.
void DeltaNet::advance(const HeadTokens& tokens, int first, int count, Site site, std::byte* strips,
                       Workspace& workspace) const {
  if (count == 0) return;
  const StateStore& states = context_.states;
  const StateFormat& format = states.format();
  const PackedState& packed = format.codec().packed_state();
  StateLoops loops = set_.fp32_state;
  if (format.in_strips() && format.form() == Form::bf16) loops = set_.bf16_state;
  if (format.in_strips() && packed.bits > 0) loops = set_.integer_states[packed.bits / 4 - 1];
  StripRun run{.state = strips,
               .key_size = padded_keys_,
               .tokens = count,
               .stride = tokens.values.stride,
               .queries = tokens.queries[first],
               .keys = tokens.keys[first],
               .decays = tokens.rates[first],
               .rates = tokens.rates[first] + 1,
               .values = tokens.values[first],
               .rounding = packed.rounding,
               .site = {site.layer, site.position + first, site.element},
               .value_size = shape_.value_size,
               .scratch = workspace.one_strip.take(2 * padded_keys_ * set_.strip_width)};
  if (states.period() > 1) {
    return loops.advance_deferred(
        {run, states.period(), states.waiting_updates(run.site.position), tokens.corrections[first]});
  }
  const Bytes column_bytes =
      format.in_strips() ? format.codec().bytes(padded_keys_, 1) : padded_keys_ * Bytes{sizeof(float)};
  for (int column = 0; column < padded_size_; column += set_.strip_width) {
    loops.advance(run);
    run.state += set_.strip_width * column_bytes;
    run.values += set_.strip_width;
    run.site.element += set_.strip_width * group_size;
  }
}

/// The state is updated where it lies. Draft tokens run on a copy.
void DeltaNet::recur_in_strips(const Piece& piece, const HeadTokens& tokens, Site site, std::byte* stored,
                               Workspace& workspace) const {
  advance(tokens, 0, piece.firm(), site, stored, workspace);
  if (piece.drafts == 0) return;
  const Bytes bytes = context_.states.format().bytes();
  std::byte* copy = workspace.unkept.take(bytes);
  std::memcpy(copy, stored, bytes);
  advance(tokens, piece.firm(), piece.drafts, site, copy, workspace);
}

/// `site` is that of the piece's first token.
void DeltaNet::recur_through_codec(const Piece& piece, const HeadTokens& tokens, Site site, std::byte* stored,
                                   Workspace& workspace) const {
  const StateFormat& format = context_.states.format();
  float* matrix = workspace.matrix.take(format.floats());
  float* strips = workspace.strips.take(padded_keys_ * padded_size_);
  std::fill_n(strips, padded_keys_ * padded_size_, 0.0F);
  for (int token = 0; token < piece.count;) {
    const int until_write = context_.states.period() - context_.states.waiting_updates(piece.start + token);
    format.decode(stored, matrix);
    for_each_strip_row(shape_, padded_keys_, set_.strip_width, [&](int in_matrix, int in_strips, int count) {
      std::copy_n(matrix + in_matrix, count, strips + in_strips);
    });
    advance(tokens, token, std::min(until_write, piece.count - token), site, reinterpret_cast<std::byte*>(strips),
            workspace);
    token += until_write;
    if (token > piece.count) return;
    for_each_strip_row(shape_, padded_keys_, set_.strip_width, [&](int in_matrix, int in_strips, int count) {
      std::copy_n(strips + in_strips, count, matrix + in_matrix);
    });
    if (token > piece.firm()) stored = workspace.unkept.take(format.bytes());
    format.encode(matrix, {site.layer, site.position + token - 1, site.element}, stored);
  }
}

}  // namespace serve::detail
