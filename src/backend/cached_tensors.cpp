#include "src/backend/cached_tensors.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kernels/memory.hpp"
#include "src/loader/build_identity.hpp"
#include "src/loader/checksum.hpp"
#include "src/model/checkpoint.hpp"
#include "src/support/format_versions.hpp"

namespace serve::detail {
namespace {

/// All that the layers compute with, since a quantizer runs them. The bindings stop compiling when a shape gains a
/// member, so that none is left out.
std::string shape_identity(const ModelShape& shape) {
  [[maybe_unused]] const auto& [family, hidden, vocabulary, positions, layers, epsilon, centred, tied, stored, mtp] =
      shape;
  const auto& [intermediate, mlp_bias] = shape.mlp();
  [[maybe_unused]] const auto& [query_heads, kv_heads, head_size, rotary, theta, scaling, gated, qk_norm, qkv_bias,
                                bias, window] = shape.attention();
  const auto [factor, low, high, original] = scaling.value_or(RopeScaling{});
  const auto& [key_heads, value_heads, key_size, value_size, taps] = shape.delta_net();
  // Layers, biases, the MTP head and stored formats show in the lines of the tensors.
  return fmt::format("{} {} {} {} {} {} {} {} {} ", static_cast<int>(family), hidden, intermediate, vocabulary,
                     positions, epsilon, centred, mlp_bias, tied) +
         fmt::format("{} {} {} {} {} {} {} {} {} ", query_heads, kv_heads, head_size, rotary, theta, gated, qk_norm,
                     qkv_bias, bias) +
         fmt::format("{} {} {} {} {} {} {} {} {}", factor, low, high, original, key_heads, value_heads, key_size,
                     value_size, taps);
}

/// What a codec makes of a matrix's first band, once decoded: a Block may have padding. It shows most of what a
/// codec's identity cannot, such as a table that it points to.
std::string first_band_rounded(const Checkpoint& checkpoint, const TensorSpec& tensor, const AnyCodec& codec) {
  const int width = static_cast<int>(tensor.dims[1]);
  std::vector<float> values(static_cast<std::size_t>(codec.rows()) * width);
  checkpoint.read(tensor.name, 0, std::min(std::ssize(values), tensor.elements()), values.data());
  std::vector<std::byte> blocks(codec.bytes(codec.rows(), width));
  codec.encode(values.data(), width, {.layer = tensor.layer}, blocks.data());
  codec.decode(blocks.data(), width, values.data());
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

/// Empty if the codec has no identity.
std::string encoding_identity(const Checkpoint& checkpoint, const TensorSpec& tensor, const CodecTable& codecs) {
  if (!tensor.role) return "floats";
  if (tensor.stored && stays_as_stored(tensor, codecs)) {
    return fmt::format("{} in form {}", tensor.stored->name, static_cast<int>(tensor.stored->form));
  }
  const AnyCodec codec = codec_of(tensor, codecs);
  const std::string identity = codec.identity();
  return identity.empty() ? "" : sha256(identity) + sha256(first_band_rounded(checkpoint, tensor, codec));
}

std::string describe_weights(const Model& model, const CodecTable& codecs, bool calibrated) {
  double bits = 0;
  double parameters = 0;
  for (const TensorSpec& tensor : tensors_of(model.shape)) {
    bits += 8.0 * nominal_bytes(tensor, codecs);
    parameters += tensor.elements();
  }
  return fmt::format("{} in {:.2f} bits a weight{}", model.name, bits / parameters, calibrated ? ", calibrated" : "");
}

}  // namespace

std::unique_ptr<CachedTensors> CachedTensors::open(const Model& model, const CodecTable& codecs,
                                                   const CalibratedLayers* calibrated, ThreadPool& threads) {
  if (model.synthetic()) return nullptr;
  const WeightCache cache = WeightCache::from_environment();
  std::vector<TensorSpec> tensors = tensors_of(model.shape);
  std::erase_if(tensors, [&](const TensorSpec& tensor) {
    const bool is_calibrated = calibrated != nullptr && CalibratedLayers::covers(tensor);
    return !is_calibrated && is_unscaled(codec_of(tensor, codecs).form());
  });
  if (cache.limit == 0 || tensors.empty()) return nullptr;

  auto cached = std::make_unique<CachedTensors>();
  cached->checkpoint_ = model.checkpoint.get();
  cached->checkpoint_identity_ = model.checkpoint->identity();
  if (build_identity().empty() || cached->checkpoint_identity_.empty()) return nullptr;
  std::string key =
      fmt::format("{}\n{}\n{}\n{}\n{}", weight_file_version, build_identity(), sha256(cached->checkpoint_identity_),
                  shape_identity(model.shape), calibrated != nullptr ? sha256(calibrated->identity()) : "plain");
  Bytes size = 0;
  for (const TensorSpec& tensor : tensors) {
    const std::string encoding = encoding_identity(*model.checkpoint, tensor, codecs);
    if (encoding.empty()) return nullptr;
    key += fmt::format("\n{} {} {}", tensor.name, fmt::join(tensor.dims, "x"), encoding);
    const Bytes bytes = codec_of(tensor, codecs).bytes(tensor.dims[0], tensor.elements() / tensor.dims[0]);
    cached->offsets_[tensor.name] = size;
    cached->unwritten_.insert(tensor.name);
    size += round_up(bytes, cache_line);
  }
  WeightFileHeader header{.key = sha256(key), .description = describe_weights(model, codecs, calibrated != nullptr)};
  cached->file_ = std::make_unique<CacheFile>(cache, std::move(header), size, threads);
  return cached;
}

FileWindow CachedTensors::read(const std::string& name, Bytes offset, Bytes size) const {
  return file_->read(offsets_.at(name) + offset, size);
}

void CachedTensors::write(const std::string& name, Bytes offset, const void* bytes, Bytes size) {
  if (unwritten_.contains(name)) file_->write(offsets_.at(name) + offset, bytes, size);
}

void CachedTensors::finish(const std::string& name) {
  const bool was_last = unwritten_.erase(name) == 1 && unwritten_.empty();
  // A checkpoint that has changed meanwhile may have given some of its old weights and some of its new.
  if (was_last && checkpoint_->identity() == checkpoint_identity_) file_->commit();
}

}  // namespace serve::detail
