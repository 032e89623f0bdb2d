#pragma once
// The steps that codecs share.

#include <cmath>

#include <serve/quant/forms.hpp>

namespace serve {

/// The value farthest from zero, with its sign; the first of equals.
SERVE_HOST_DEVICE inline float extreme(const float* values, int count) {
  float farthest = 0;
  for (int i = 0; i < count; ++i) {
    if (fabsf(values[i]) > fabsf(farthest)) farthest = values[i];
  }
  return farthest;
}

/// `value` within [low, high]; NaN becomes `low`.
SERVE_HOST_DEVICE inline float clamped(float value, float low, float high) {
  const float raised = value > low ? value : low;
  return raised < high ? raised : high;
}

/// A scale in 16 bits. It saturates, since an infinite one would turn its group's zeros into NaN.
SERVE_HOST_DEVICE inline Float16 half_scale(float scale) {
  return Float16::from(clamped(scale, -Float16::largest, Float16::largest));
}

SERVE_HOST_DEVICE inline float inverse_or_zero(float scale) { return scale == 0 ? 0 : 1 / scale; }

/// The integer in [low, high] nearest to `value`, ties to even.
SERVE_HOST_DEVICE inline int nearest_code(float value, int low, int high) {
  constexpr float shift = 0x1.8p23F;  // floats this large are whole numbers, so adding it rounds, with no library call
  return static_cast<int>(clamped(value, static_cast<float>(low), static_cast<float>(high)) + shift - shift);
}

/// The index of the entry nearest to `value`; the first of equals.
SERVE_HOST_DEVICE inline int nearest_code(float value, const Codebook& codebook) {
  // Beyond the outermost entries all distances would round alike.
  float low = codebook.entries[0];
  float high = low;
  for (const float entry : codebook.entries) {
    low = entry < low ? entry : low;
    high = entry > high ? entry : high;
  }
  const float within = clamped(value, low, high);
  int code = 0;
  float least = fabsf(within - codebook.entries[0]);
  for (int i = 1; i < 16; ++i) {
    const float distance = fabsf(within - codebook.entries[i]);
    code += (i - code) & -static_cast<int>(distance < least);  // with no branch, so that a caller's loop vectorises
    least = distance < least ? distance : least;
  }
  return code;
}

/// Sets `Count` nibbles to `code(i)`.
template <int Count = group_size, class Code>
SERVE_HOST_DEVICE void set_nibbles(std::uint8_t* nibbles, const Code& code) {
  int codes[Count];
  for (int i = 0; i < Count; ++i) {
    codes[i] = code(i);
  }
  for (int pair = 0; pair < Count / 2; ++pair) {
    nibbles[pair] = static_cast<std::uint8_t>(codes[2 * pair] | codes[2 * pair + 1] << 4);
  }
}

/// Decodes a packed form. The table forms take their codebook.
template <class Group>
SERVE_HOST_DEVICE void expand(const Group& group, float* values) {
  for (int i = 0; i < group_size; ++i) {
    values[i] = group.value(i);
  }
}

template <class Group>
SERVE_HOST_DEVICE void expand(const Group& group, const Codebook& codebook, float* values) {
  for (int i = 0; i < group_size; ++i) {
    values[i] = group.value(i, codebook);
  }
}

}  // namespace serve
