#include "src/loader/synthetic.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <serve/core/random.hpp>

namespace serve::detail {
namespace {

constexpr int draws_per_group = 5;  // a scale, two words of upper bits and two of lower

std::uint64_t stream_of(const TensorSpec& tensor, std::uint64_t seed) {
  for (const char letter : tensor.name) {
    seed = random_bits(seed, static_cast<unsigned char>(letter));
  }
  return seed;
}

/// The spread of a matrix's outputs for inputs of unit size.
float gain_of(const TensorSpec& tensor) {
  if (tensor.role == Role::head) return 2;             // a few likely tokens, and a long tail
  if (tensor.role == Role::attention_query) return 2;  // attention that prefers some tokens
  // Attention averages its context. At full strength, a deep stack of it makes every position alike.
  if (tensor.role == Role::attention_output) return 0.5F;
  if (tensor.role == Role::embedding) return std::sqrt(static_cast<float>(tensor.dims[1]));
  return 1;
}

struct Range {
  float low;
  float high;
};

Range range_of(const ModelShape& shape, const std::string& name) {
  // Together these two give heads that forget within a few tokens, and heads that remember for thousands.
  if (name.ends_with("A_log")) return {-5, 1};
  if (name.ends_with("dt_bias")) return {-3, 0};
  if (name.ends_with("conv1d.weight")) return {-0.9F, 0.9F};
  if (name.ends_with(".bias")) return {-0.2F, 0.2F};
  const bool centred = shape.zero_centred_norms && !name.ends_with("linear_attn.norm.weight");
  return centred ? Range{-0.25F, 0.25F} : Range{0.75F, 1.25F};
}

}  // namespace

std::vector<float> synthetic_vector(const ModelShape& shape, const TensorSpec& tensor, std::uint64_t seed) {
  const std::uint64_t stream = stream_of(tensor, seed);
  const auto [low, high] = range_of(shape, tensor.name);
  std::vector<float> values(tensor.elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = low + (high - low) * static_cast<float>(random_unit(stream, i));
  }
  return values;
}

SyntheticMatrix::SyntheticMatrix(const TensorSpec& tensor, std::uint64_t seed)
    : stream_(stream_of(tensor, seed)),
      width_(static_cast<int>(tensor.dims[1])),
      groups_(ceil_div(width_, group_size)),
      // 4.64 is the root mean square of the codes -8 to 7.
      scale_(Float16::from(gain_of(tensor) / (4.64F * std::sqrt(static_cast<float>(width_))))) {}

std::uint64_t SyntheticMatrix::draw(int row, int group, int index) const {
  return random_bits(stream_, (static_cast<std::uint64_t>(row) * groups_ + group) * draws_per_group + index);
}

Int4Group SyntheticMatrix::coarse(int row, int group) const {
  const std::uint64_t variation = draw(row, group, 0);
  const std::uint64_t codes[] = {draw(row, group, 1), draw(row, group, 2)};
  // A quarter of an octave either way, and a random sign, which cancels the codes' mean of -1/2.
  const auto magnitude = static_cast<std::uint16_t>(scale_.bits - 256 + (variation & 511));
  Int4Group block{.scale = {static_cast<std::uint16_t>(magnitude | (variation & 0x8000))}};
  std::memcpy(block.nibbles, codes, sizeof codes);
  return block;
}

Int8Group SyntheticMatrix::fine(int row, int group) const {
  const Int4Group upper = coarse(row, group);
  const std::uint64_t words[] = {draw(row, group, 3), draw(row, group, 4)};
  std::uint8_t lower[group_size / 2];
  std::memcpy(lower, words, sizeof words);
  const auto code = [](int high, int low) {
    return static_cast<std::int8_t>(std::max<std::int16_t>(16 * (high - 8) + low - 8, -127));
  };
  Int8Group block{.scale = Float16::from(upper.scale.value() / 16)};
  for (int pair = 0; pair < group_size / 2; ++pair) {
    block.codes[2 * pair] = code(upper.nibbles[pair] & 15, lower[pair] & 15);
    block.codes[2 * pair + 1] = code(upper.nibbles[pair] >> 4, lower[pair] >> 4);
  }
  return block;
}

void SyntheticMatrix::write_floats(int row, float* values) const {
  for (int group = 0; group < groups_; ++group) {
    const Int8Group block = fine(row, group);
    const float scale = block.scale.value();
    const int count = std::min(group_size, width_ - group * group_size);
    for (int i = 0; i < count; ++i) {
      values[group * group_size + i] = scale * static_cast<float>(block.codes[i]);
    }
  }
}

void SyntheticMatrix::write_int8(int row, std::byte* groups) const {
  for (int group = 0; group < groups_; ++group) {
    const Int8Group block = fine(row, group);
    std::memcpy(groups + group * sizeof block, &block, sizeof block);
  }
}

void SyntheticMatrix::write_int4(int row, std::byte* groups) const {
  for (int group = 0; group < groups_; ++group) {
    const Int4Group block = coarse(row, group);
    std::memcpy(groups + group * sizeof block, &block, sizeof block);
  }
}

}  // namespace serve::detail
