#include "kernels/host/weight_reader.hpp"

#include <numeric>

#include "kernels/host/synthetic.hpp"
#include "src/model/checkpoint.hpp"

namespace serve::detail {

MatrixFormat format_of(const TensorSpec& tensor, const CodecTable& codecs) {
  return {static_cast<int>(tensor.dims[0]), static_cast<int>(tensor.dims[1]),
          codecs.weights(tensor.role.value_or(Role::head), tensor.layer)};
}

WeightReader::WeightReader(const Model& model, const CodecTable& codecs, const BackendOptions& options,
                           ThreadPool& threads)
    : model_(model),
      codecs_(codecs),
      options_(options),
      threads_(threads),
      calibrated_(CalibratedLayers::open(model, codecs, threads)),
      workspaces_(threads.size()) {
  for (const TensorSpec& tensor : tensors_of(model.shape)) {
    total_ += tensor.elements();
    tensors_.emplace(tensor.name, tensor);
  }
}

void WeightReader::read_matrix(const std::string& name, const Sink& sink) {
  const TensorSpec& tensor = tensors_.at(name);
  const MatrixFormat matrix = format(name);
  const int step = std::lcm(row_alignment, matrix.codec.rows());
  const std::byte* ready = is_calibrated(tensor) ? calibrated_->blocks(tensor).data() : nullptr;
  threads_.for_each(ceil_div(matrix.outputs, step), [&](int task, int thread) {
    const int rows = std::min(step, matrix.outputs - task * step);
    sink(task * step, rows,
         ready != nullptr ? ready + matrix.codec.bytes(task * step, matrix.inputs)
                          : encode_rows(tensor, matrix, task * step, rows, thread));
    done_ += std::int64_t{rows} * matrix.inputs;
    if (thread == 0) report();
  });
  report();
}

const std::byte* WeightReader::encode_rows(const TensorSpec& tensor, const MatrixFormat& format, int first_row,
                                           int rows, int thread) {
  const AnyCodec& codec = format.codec;
  const std::int64_t width = format.inputs;
  std::byte* blocks = workspaces_[thread].blocks.take(codec.bytes(rows, width));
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
  std::vector<float> values;
  if (model_.synthetic()) {
    values = synthetic_vector(model_.shape, tensor, options_.seed);
  } else if (is_calibrated(tensor)) {
    values = calibrated_->floats(tensor);
  } else {
    values.resize(tensor.elements());
    model_.checkpoint->read(name, 0, tensor.elements(), values.data());
  }
  done_ += tensor.elements();
  float_bytes_ += tensor.elements() * Bytes{sizeof(float)};
  return values;
}

void WeightReader::report() const {
  const char* from_file = calibrated_ ? "calibrating weights" : "loading weights";
  if (options_.progress) options_.progress(model_.synthetic() ? "making weights" : from_file, done_, total_);
}

}  // namespace serve::detail
