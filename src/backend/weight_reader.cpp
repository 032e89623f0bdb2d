#include "src/backend/weight_reader.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/core/error.hpp>

#include "kernels/memory.hpp"
#include "src/loader/checksum.hpp"
#include "src/loader/quantized_layout.hpp"
#include "src/loader/synthetic.hpp"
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

MatrixFormat format_of(const TensorSpec& tensor, const CodecTable& codecs) {
  return {static_cast<int>(tensor.dims[0]), static_cast<int>(tensor.dims[1]), codec_of(tensor, codecs)};
}

WeightReader::WeightReader(const Model& model, const CodecTable& codecs, const BackendOptions& options,
                           ThreadPool& threads)
    : model_(model),
      codecs_(codecs),
      options_(options),
      threads_(threads),
      calibrated_(CalibratedLayers::open(model, codecs, options.calibration, threads)),
      cached_(CachedTensors::open(model, codecs, calibrated_.get(), threads)),
      workspaces_(threads.size()) {
  if (model.synthetic() && !model.shape.stored.empty()) {
    throw InputError(model.name +
                     " has the shape of a quantized checkpoint without its weights, which only sim can run");
  }
  for (const TensorSpec& tensor : tensors_of(model.shape)) {
    total_ += tensor.elements();
    tensors_.emplace(tensor.name, tensor);
  }
}

void WeightReader::read_matrix(const std::string& name, const Sink& sink) {
  const TensorSpec& tensor = tensors_.at(name);
  const MatrixFormat matrix = format(name);
  const int step = std::lcm(row_alignment, matrix.codec.rows());
  const bool cached = is_cached(name);
  const std::byte* calibrated = !cached && is_calibrated(tensor) ? calibrated_->blocks(tensor).data() : nullptr;
  const auto quantized = !cached && tensor.stored ? model_.checkpoint->quantized(name) : nullptr;
  threads_.for_each(ceil_div(matrix.outputs, step), [&](int task, int thread) {
    const int first_row = task * step;
    const int rows = std::min(step, matrix.outputs - first_row);
    const Bytes offset = matrix.codec.bytes(first_row, matrix.inputs);
    const Bytes size = matrix.codec.bytes(rows, matrix.inputs);
    if (cached) {
      sink(first_row, rows, cached_->read(name, offset, size).data());
    } else {
      const std::byte* blocks = calibrated != nullptr
                                    ? calibrated + offset
                                    : encode_rows(tensor, matrix, quantized.get(), first_row, rows, thread);
      if (cached_) cached_->write(name, offset, blocks, size);
      sink(first_row, rows, blocks);
    }
    done_ += std::int64_t{rows} * matrix.inputs;
    if (thread == 0) report();
  });
  if (cached_) cached_->finish(name);
  report();
}

void WeightReader::read_lowered(const std::string& name, const Sink& sink) {
  const MatrixFormat matrix = format(name);
  const AnyCodec& codec = matrix.codec;
  if (!codec.lowers()) return read_matrix(name, sink);
  const AnyCodec packed = codec.lowered();
  read_matrix(name, [&](int first_row, int rows, const std::byte* blocks) {
    std::vector<std::byte> bytes(packed.bytes(round_up(rows, codec.rows()), matrix.inputs));
    for (int row = 0; row < rows; row += codec.rows()) {
      codec.lower(blocks + codec.bytes(row, matrix.inputs), matrix.inputs, &bytes[packed.bytes(row, matrix.inputs)]);
    }
    sink(first_row, rows, bytes.data());
  });
}

const std::byte* WeightReader::encode_rows(const TensorSpec& tensor, const MatrixFormat& format,
                                           const QuantizedMatrix* quantized, int first_row, int rows, int thread) {
  const AnyCodec& codec = format.codec;
  const std::int64_t width = format.inputs;
  std::byte* blocks = workspaces_[thread].blocks.take(codec.bytes(rows, width));
  if (quantized != nullptr && tensor.stored && !is_unscaled(codec.form())) {
    quantized->read_blocks(*tensor.stored, first_row, rows, blocks);
    return blocks;
  }
  const SyntheticMatrix synthetic(tensor, options_.seed);
  if (model_.synthetic() && (codec.form() == Form::int4 || codec.form() == Form::int8)) {
    const auto write = codec.form() == Form::int4 ? &SyntheticMatrix::write_int4 : &SyntheticMatrix::write_int8;
    for (int row = 0; row < rows; ++row) {
      (synthetic.*write)(first_row + row, blocks + row * format.band_bytes());
    }
    return blocks;
  }

  const int padded_rows = round_up(rows, codec.rows());
  float* values = workspaces_[thread].values.take(padded_rows * width);
  if (model_.synthetic()) {
    for (int row = 0; row < rows; ++row) {
      synthetic.write_floats(first_row + row, values + row * width);
    }
  } else if (quantized != nullptr) {
    quantized->read_floats(first_row, rows, values);
  } else {
    model_.checkpoint->read(tensor.name, first_row * width, rows * width, values);
  }
  std::fill(values + rows * width, values + padded_rows * width, 0.0F);
  for (int row = 0; row < rows; row += codec.rows()) {
    const Site site{tensor.layer, 0, (first_row + row) * width};
    codec.encode(values + row * width, format.inputs, site, blocks + codec.bytes(row, width));
  }
  return blocks;
}

std::vector<float> WeightReader::floats(const std::string& name) {
  const TensorSpec& tensor = tensors_.at(name);
  std::vector<float> values(tensor.elements());
  const Bytes size = tensor.elements() * Bytes{sizeof(float)};
  if (model_.synthetic()) {
    values = synthetic_vector(model_.shape, tensor, options_.seed);
  } else if (is_cached(name)) {
    std::memcpy(values.data(), cached_->read(name, 0, size).data(), size);
  } else if (is_calibrated(tensor)) {
    values = calibrated_->floats(tensor);
  } else {
    model_.checkpoint->read(name, 0, tensor.elements(), values.data());
  }
  if (cached_) {
    cached_->write(name, 0, values.data(), size);
    cached_->finish(name);
  }
  done_ += tensor.elements();
  float_bytes_ += size;
  return values;
}

void WeightReader::report() const {
  const char* from_file = calibrated_ && !(cached_ && cached_->found()) ? "calibrating weights" : "loading weights";
  if (options_.progress) options_.progress(model_.synthetic() ? "making weights" : from_file, done_, total_);
}

}  // namespace serve::detail
