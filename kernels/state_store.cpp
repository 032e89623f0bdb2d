#include "kernels/state_store.hpp"

#include <cstring>

namespace serve::detail {
namespace {

bool is_plain(Form form) { return form == Form::fp32 || form == Form::bf16; }

}  // namespace

StateFormat::StateFormat(const DeltaNetShape& shape, AnyCodec codec, int strip)
    : codec_(std::move(codec)),
      rows_(shape.key_size),
      columns_(shape.value_size),
      strip_(strip > 0 && is_plain(codec_.form()) && columns_ % strip == 0 ? strip : 0) {}

/// Calls `visit(first element, width, byte offset)` for each run that the codec takes in one go.
template <class Visit>
void StateFormat::for_each_run(const Visit& visit) const {
  const int width = in_strips() ? strip_ : columns_;
  Bytes offset = 0;
  for (int column = 0; column < columns_; column += width) {
    for (int row = 0; row < rows_; row += codec_.rows()) {
      visit(row * columns_ + column, width, offset);
      offset += codec_.bytes(1, width);
    }
  }
}

void StateFormat::encode(float* matrix, Site site, std::byte* stored) const {
  std::fill(matrix + rows_ * columns_, matrix + floats(), 0.0F);
  for_each_run([&](int first, int width, Bytes offset) {
    codec_.encode(matrix + first, width, {site.layer, site.position, site.element + first}, stored + offset);
  });
}

void StateFormat::decode(const std::byte* stored, float* matrix) const {
  for_each_run([&](int first, int width, Bytes offset) { codec_.decode(stored + offset, width, matrix + first); });
}

StateStore::StateStore(const ModelShape& shape, const CodecTable& codecs, int strip)
    : shape_(shape.delta_net()),
      window_codec_(codecs.conv_window()),
      layers_(shape.recurrent_layers()),
      window_bytes_(layers_ > 0 ? window_codec_.bytes(shape_.conv_taps - 1, shape_.conv_channels()) : 0),
      saved_as_is_(!codecs.saved_state()),
      live_{{shape_, codecs.state(), strip}},
      saved_{{shape_, codecs.saved_state().value_or(codecs.state()), strip}} {
  for (int layer = 0; layer < std::ssize(shape.layers); ++layer) {
    ordinals_.push_back(shape.ordinal_of(layer));
  }
}

std::byte* StateStore::matrix(const States& states, int id, int layer, int head) const {
  const int index = ordinals_[layer] * shape_.value_heads + head;
  return states.shelf[id] + index * states.format.bytes();
}

std::byte* StateStore::window(const States& states, int id, int layer) const {
  const Bytes matrices = layers_ * shape_.value_heads * states.format.bytes();
  return states.shelf[id] + matrices + ordinals_[layer] * window_bytes_;
}

std::byte* StateStore::window_row(SlotId slot, int layer, Tokens position) const {
  const int rows = shape_.conv_taps - 1;
  return window(live_, number(slot), layer) + (position + rows) % rows * (window_bytes_ / rows);
}

void StateStore::admit(const StateUse& use, int layer, Tokens position) const {
  if (use.restore) {
    copy(saved_, number(*use.restore), live_, number(use.slot), {layer, position - 1});
  } else {
    clear(use.slot, layer);
  }
}

void StateStore::save(SlotId slot, SavedStateId saved, int layer, Tokens position) const {
  copy(live_, number(slot), saved_, number(saved), {layer, position});
}

/// Zeros go through the codecs, since a block of zero bytes need not stand for them.
void StateStore::clear(SlotId slot, int layer) const {
  std::vector<float> zeros(std::max(format().floats(), shape_.conv_channels()));
  format().encode(zeros.data(), {layer}, matrix(slot, layer, 0));
  for (int head = 1; head < shape_.value_heads; ++head) {
    std::memcpy(matrix(slot, layer, head), matrix(slot, layer, 0), format().bytes());
  }
  for (int row = 0; row < shape_.conv_taps - 1; ++row) {
    window_codec_.encode(zeros.data(), shape_.conv_channels(), {layer}, window_row(slot, layer, row));
  }
}

void StateStore::copy(const States& from, int from_id, const States& to, int to_id, Site site) const {
  const int layer = site.layer;
  std::memcpy(window(to, to_id, layer), window(from, from_id, layer), window_bytes_);
  if (saved_as_is_) {
    std::memcpy(matrix(to, to_id, layer, 0), matrix(from, from_id, layer, 0), shape_.value_heads * to.format.bytes());
    return;
  }
  std::vector<float> values(std::max(from.format.floats(), to.format.floats()));
  for (int head = 0; head < shape_.value_heads; ++head) {
    site.element = head * shape_.key_size * shape_.value_size;
    from.format.decode(matrix(from, from_id, layer, head), values.data());
    to.format.encode(values.data(), site, matrix(to, to_id, layer, head));
  }
}

}  // namespace serve::detail
