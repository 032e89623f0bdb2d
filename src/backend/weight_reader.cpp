#include "src/backend/weight_reader.hpp"

#include <cstring>
#include <numeric>

#include <serve/core/error.hpp>

#include "src/loader/quantized_matrix.hpp"
#include "src/loader/synthetic.hpp"
#include "src/model/checkpoint.hpp"

namespace serve::detail {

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
