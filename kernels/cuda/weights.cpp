#include "kernels/cuda/weights.hpp"

#include <atomic>
#include <cstring>
#include <utility>

#include "kernels/cuda/refusals.hpp"

namespace serve::detail::gpu {
namespace {

Form device_form(const AnyCodec& codec) { return is_unscaled(codec.form()) ? Form::bf16 : codec.form(); }

MatrixKernels kernels_of(const AnyCodec& codec) {
  link_shipped_codecs();
  const auto found = device_codecs().weights.find(codec.type());
  if (found == device_codecs().weights.end()) refuse_uncompiled(codec, "weights");
  return found->second;
}

BytePlanes planes_of(const Codebook& codebook) {
  BytePlanes planes{};
  for (int code = 0; code < 16; ++code) {
    const std::uint32_t bits = BFloat16::from(codebook.entries[code]).bits;
    planes.low_bytes[code / 4] |= (bits & 0xff) << (code % 4 * 8);
    planes.high_bytes[code / 4] |= (bits >> 8) << (code % 4 * 8);
  }
  return planes;
}

}  // namespace

Bytes stored_bytes(const MatrixFormat& format) {
  constexpr Bytes alignment = 256;
  if (format.codec.form() != Form::generic) {
    return round_up(packed_bytes(device_form(format.codec), format.outputs, format.inputs), alignment);
  }
  kernels_of(format.codec);  // Refuses a codec that has none, before anything is loaded.
  return round_up(format.bytes(), alignment);
}

WeightStore::Matrix WeightStore::load_matrix(MatrixSource& reader, const std::string& name) {
  const MatrixFormat format = reader.format(name).lowered();
  const AnyCodec& codec = format.codec;
  std::byte* blocks = host_blocks_.take(format.bytes());
  std::atomic<bool> has_rows = false;
  reader.read_lowered(name, [&](int first_row, int rows, const std::byte* read) {
    has_rows = true;
    std::memcpy(blocks + codec.bytes(first_row, format.inputs), read, codec.bytes(rows, format.inputs));
  });

  const Bytes offset = std::exchange(used_, used_ + stored_bytes(format));
  Matrix matrix{.packed = {.data = matrices_.data() + offset,
                           .form = device_form(codec),
                           .codebook = planes_of(codec.codebook()),
                           .outputs = format.outputs,
                           .patches = padded(format.inputs, input_alignment) / patch_inputs},
                .codec = codec};
  if (codec.form() == Form::generic) {
    if (has_rows) matrices_.upload(offset, blocks, format.bytes());
    matrix.encoded = {matrices_.data() + offset, format.outputs, format.inputs};
    matrix.kernels = kernels_of(codec);
    return matrix;
  }
  if (!has_rows) return matrix;
  if (device_blocks_.size() < format.bytes()) {
    device_blocks_ = {};
    device_blocks_ = Memory::on_device(format.bytes());
  }
  device_blocks_.upload(0, blocks, format.bytes());
  pack(device_blocks_.data(), codec.form(), format.inputs, matrix.packed);
  return matrix;
}

void WeightStore::end_loading() {
  host_blocks_ = {};
  device_blocks_ = {};
}

}  // namespace serve::detail::gpu
