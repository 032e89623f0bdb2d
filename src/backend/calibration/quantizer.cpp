#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/quant/quantizer.hpp>

#include "src/backend/calibration/layer.hpp"

namespace serve {

WeightStrip::WeightStrip(detail::LayerMatrix& matrix, int first_row, int rows)
    : matrix_(&matrix), first_row_(first_row), weights_(matrix.weights.rows(first_row, rows)) {}

Role WeightStrip::role() const { return matrix_->tensor.role.value_or(Role::head); }
int WeightStrip::layer() const { return matrix_->tensor.layer; }
const AnyCodec& WeightStrip::codec() const { return matrix_->codec; }

FloatMatrix WeightStrip::rounded(const FloatMatrix& values) const {
  std::vector<std::byte> blocks(codec().bytes(values.height(), values.width()));
  FloatMatrix result(values.height(), values.width());
  matrix_->encode(values, first_row_, blocks.data());
  matrix_->decode(blocks.data(), result);
  return result;
}

void WeightStrip::encode() {
  matrix_->encode(weights_, first_row_, &matrix_->blocks[codec().bytes(first_row_, weights_.width())]);
  encoded_ = true;
}

float WeightStrip::set_nearest(int row, int column, float value) {
  if (!codec().has_set_nearest()) {
    throw InputError(
        fmt::format("the quantizer chooses codes one by one, but the codec of {} has no method "
                    "set_nearest; see docs/quantization.md",
                    matrix_->tensor.name));
  }
  if (!encoded_) throw Error("a quantizer called set_nearest before encode");
  if (row < 0 || row >= weights_.height() || column < 0 || column >= weights_.width()) {
    throw Error(fmt::format("a quantizer called set_nearest outside its strip, at row {}, column {}", row, column));
  }
  const int in_band = row % codec().rows();
  std::byte* band = &matrix_->blocks[codec().bytes(first_row_ + row - in_band, weights_.width())];
  return codec().set_nearest(band, in_band, column, value);
}

Projections::Projections(detail::SharedInput& input, detail::ThreadPool& threads) : input_(input), threads_(threads) {
  for (detail::LayerMatrix* matrix : input.matrices) {
    const int outputs = matrix->weights.height();
    matrix->blocks.resize(matrix->codec.bytes(outputs, inputs()));
    if (detail::is_unscaled(matrix->codec.form())) continue;
    const int step = ceil_div(48, matrix->codec.rows()) * matrix->codec.rows();
    for (int first = 0; first < outputs; first += step) {
      strips_.push_back({*matrix, first, std::min(step, outputs - first)});
    }
  }
}

const FloatMatrix& Projections::moments() const { return input_.moments; }
std::span<const float> Projections::magnitudes() const { return input_.magnitudes; }

void Projections::in_parallel(int tasks, const std::function<void(int)>& body) const {
  threads_.for_each(tasks, [&](int task, int) { body(task); });
}

std::vector<float> Projections::pooled(std::span<const float> values) const {
  if (std::ssize(values) != inputs()) throw Error("a quantizer must give one number for each input");
  std::vector<double> sums(inputs());
  std::vector<int> counts(inputs());
  for (int i = 0; i < inputs(); ++i) {
    sums[input_.sources[i]] += values[i];
    ++counts[input_.sources[i]];
  }
  std::vector<float> means(inputs());
  for (int i = 0; i < inputs(); ++i) {
    means[i] = static_cast<float>(sums[input_.sources[i]] / counts[input_.sources[i]]);
  }
  return means;
}

void Projections::rescale(std::span<const float> factors) {
  if (std::ranges::any_of(strips_, &WeightStrip::encoded_)) {
    throw InputError("a quantizer that rescales weights must come before one that encodes them, as in awq+gptq");
  }
  const auto lawful = [](float factor) { return std::isnormal(factor) && factor > 0; };
  if (!std::ranges::all_of(factors, lawful) || !std::ranges::equal(factors, pooled(factors))) {
    throw Error("a quantizer must rescale by finite, positive factors, which are equal where `pooled` averages");
  }
  std::vector<bool> divided(inputs());
  for (int i = 0; i < inputs(); ++i) {
    if (!divided[input_.sources[i]]) input_.divide_source(input_.sources[i], factors[i]);
    divided[input_.sources[i]] = true;
    input_.magnitudes[i] /= factors[i];
    for (int j = 0; j < inputs(); ++j) {
      input_.moments[i][j] /= factors[i] * factors[j];
    }
  }
  for (const detail::LayerMatrix* matrix : input_.matrices) {
    for (int row = 0; row < matrix->weights.height(); ++row) {
      std::transform(factors.begin(), factors.end(), matrix->weights[row], matrix->weights[row], std::multiplies{});
    }
  }
}

void Projections::finish() {
  in_parallel(static_cast<int>(strips_.size()), [&](int task) {
    if (!strips_[task].encoded_) strips_[task].encode();
  });
  for (detail::LayerMatrix* matrix : input_.matrices) {
    if (detail::is_unscaled(matrix->codec.form())) matrix->encode(matrix->weights, 0, matrix->blocks.data());
  }
}

std::vector<float> output_errors(const FloatMatrix& actual, const FloatMatrix& ideal, const FloatMatrix& moments) {
  if (actual.height() != ideal.height() || actual.width() != ideal.width()) {
    throw Error("output_errors was given matrices whose sizes do not match");
  }
  const int width = ideal.width();
  const FloatMatrix errors(ideal.height(), width);
  for (int row = 0; row < ideal.height(); ++row) {
    std::transform(actual[row], actual[row] + width, ideal[row], errors[row], std::minus{});
  }
  const FloatMatrix weighted(ideal.height(), width);
  add_product(errors, moments, weighted);
  std::vector<float> means(ideal.height());
  for (int row = 0; row < ideal.height(); ++row) {
    means[row] = std::inner_product(errors[row], errors[row] + width, weighted[row], 0.0F);
  }
  return means;
}

}  // namespace serve
