#include "kernels/cpu/convolution.hpp"

#include "kernels/cpu/row_operations.hpp"

namespace serve::detail {

Convolution::Convolution(const InstructionSet& set, KernelContext& context)
    : set_(set),
      context_(context),
      tap_count_(context.shape.delta_net().conv_taps),
      workspaces_(context.threads.size()) {}

Rows Convolution::run(const Pass& pass, int layer, std::span<const float> taps, const Rows& inputs) {
  const int task_tokens = 4 * tap_count_;  // A task encodes the taps - 1 inputs before its own a second time.
  tasks_.clear();
  for (const Piece& piece : pass.pieces) {
    for (int first = 0; first < piece.count; first += task_tokens) {
      tasks_.push_back({&piece, first, std::min(first + task_tokens, piece.count)});
    }
  }
  const Rows outputs = outputs_.rows(inputs.count, inputs.width);
  context_.threads.for_each(static_cast<int>(tasks_.size()), [&](int task, int thread) {
    run(tasks_[task], layer, taps, inputs, outputs, workspaces_[thread]);
  });
  return outputs;
}

void Convolution::run(const Task& task, int layer, std::span<const float> taps, const Rows& inputs, const Rows& outputs,
                      Workspace& workspace) const {
  const Piece& piece = *task.piece;
  const AnyCodec& codec = context_.codecs.conv_window();
  const int channels = inputs.width;
  const int first_kept = piece.firm() - (tap_count_ - 1);
  const auto encoded = [&](int token) {
    const Tokens position = piece.start + token;
    const bool in_slot = token < 0 || (task.first == 0 && token >= first_kept && token < piece.firm());
    std::byte* blocks = in_slot ? context_.states.window_row(piece.segment->state.slot, layer, position)
                                : workspace.encoded.take(codec.bytes(1, channels));
    if (token >= 0) encode_row(set_, codec, inputs[piece.row + token], channels, {layer, position}, blocks);
    return blocks;
  };

  const Rows recent = workspace.recent.rows(tap_count_, channels);
  const float** oldest_first = workspace.oldest_first.take(tap_count_);
  for (int token = task.first - (tap_count_ - 1); token < task.end; ++token) {
    decode_rows(set_, codec, encoded(token), 0, recent.slice((token + tap_count_) % tap_count_, 1));
    if (token < task.first) continue;
    for (int tap = 0; tap < tap_count_; ++tap) {
      oldest_first[tap] = recent[(token + 1 + tap) % tap_count_];
    }
    set_.convolve(oldest_first, taps.data(), tap_count_, channels, outputs[piece.row + token]);
  }
  for (int token = std::max(task.end, first_kept); task.first == 0 && token < piece.firm(); ++token) {
    encoded(token);
  }
}

}  // namespace serve::detail
