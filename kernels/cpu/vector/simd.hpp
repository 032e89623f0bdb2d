#pragma once
// What the inner loops share, over a vector layer (see isa/portable.cpp).
//
// Everything in this folder is a template over that layer, and includes nothing but instruction_set.hpp: any other
// function would be compiled with the layer's instructions, and the linker might pick that copy for everyone.

#include "kernels/cpu/instruction_set.hpp"

namespace serve::detail {

template <class Isa>
struct Simd : Isa {
  using Isa::lanes;
  using Isa::multiply_add;
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;
  using HalfWords = typename Isa::HalfWords;

  static constexpr int vector_bytes = sizeof(Floats);
  static constexpr int panel_width = Isa::panel_vectors * lanes;
  static constexpr int strip_width = Isa::strip_vectors * lanes;

  template <class Value = Floats>
  static Value load(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  template <class Value>
  static void store(void* to, Value value) {
    std::memcpy(to, &value, sizeof value);
  }

  /// Reads no more than `count` lanes, and leaves the others zero.
  template <class Vector = Floats>
  static Vector load(const void* from, int count) {
    if (count >= lanes) [[likely]]
      return load<Vector>(from);
    Vector vector{};
    if (count > 0) std::memcpy(&vector, from, count * sizeof vector[0]);
    return vector;
  }

  template <class Vector>
  static void store(void* to, Vector vector, int count) {
    if (count >= lanes) [[likely]]
      return store(to, vector);
    const Vector spilled = vector;
    std::memcpy(to, &spilled, count * sizeof vector[0]);
  }

  /// Subtracting zero changes no value, not even -0, so this is a plain broadcast.
  static Floats all(float value) { return value - Floats{}; }
  static Ints all(std::int32_t value) { return value - Ints{}; }

  static Ints lane_numbers() {
    static constexpr std::int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(numbers);
  }

  template <class Vector>
  static Vector larger(Vector a, Vector b) {
    return a > b ? a : b;
  }

  /// Folds the upper half onto the lower until one lane is left.
  template <class Vector>
  static auto sum_of_lanes(Vector vector) {
    return fold<lanes / 2, false>(vector)[0];
  }

  template <class Vector>
  static auto largest_lane(Vector vector) {
    return fold<lanes / 2, true>(vector)[0];
  }

  /// Lane i gets `sum_of_lanes(vectors[i])`, for a fraction of the work. They are overwritten.
  template <class Vector>
  [[gnu::always_inline]] static Vector sums_of_lanes(Vector* vectors) {
    return fold_each<lanes / 2, false>(vectors);
  }

  template <class Vector>
  [[gnu::always_inline]] static Vector largest_lanes(Vector* vectors) {
    return fold_each<lanes / 2, true>(vectors);
  }

  template <int Distance = lanes / 2>
  [[gnu::always_inline]] static void transpose(Floats (&square)[lanes]) {
    if constexpr (Distance > 0) {
#pragma GCC unroll 16
      for (int i = 0; i < lanes; ++i) {
        if ((i & Distance) == 0)
          swap_corners<Distance>(square[i], square[i + Distance], std::make_integer_sequence<int, lanes>{});
      }
      transpose<Distance / 2>(square);
    }
  }

  static Floats magnitude(Floats x) { return Floats(Words(x) & 0x7fffffff); }
  static Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

  /// The entries in every 16 bytes of a vector.
  static Words repeated(const ByteCodebook& codebook) {
    std::uint8_t bytes[vector_bytes];
    for (int first = 0; first < vector_bytes; first += sizeof codebook.entries) {
      std::memcpy(bytes + first, codebook.entries, sizeof codebook.entries);
    }
    return load<Words>(bytes);
  }

  /// Adding this to a float of moderate size rounds it to a whole number, which lands in the low bits of the sum.
  static constexpr float rounding_shift = 0x1.8p23F;

  /// Within 2 units in the last place. It is exactly 1 at 0, is 0 below -87, and stops rising at 88.
  static Floats exp(Floats x) {
    const Floats bounded = x > 88.0F ? all(88.0F) : x;
    const Floats shifted = multiply_add(bounded, all(std::numbers::log2e_v<float>), all(rounding_shift));
    const Floats power = shifted - rounding_shift;
    // NOLINTNEXTLINE(modernize-use-std-numbers): ln 2 is split so that the first product is exact
    const Floats rest = multiply_add(power, all(2.12194440e-4F), multiply_add(power, all(-0.693359375F), bounded));
    Floats series = all(1.0F / 5040);
    for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
      series = multiply_add(series, rest, all(coefficient));
    }
    return x < -87.0F ? Floats{} : series * Floats((Words(shifted) + 127) << 23);
  }

  static Floats sigmoid(Floats x) { return 1.0F / (1.0F + exp(-x)); }
  static Floats silu(Floats x) { return x / (1.0F + exp(-x)); }

  /// As BFloat16::from does, with the result in the upper half of each lane.
  static Words round_to_bf16(Floats x) {
    const auto bits = Words(x);
    const Words rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return (Ints(bits & 0x7fffffff) > 0x7f800000 ? bits | 0x00400000 : rounded) & 0xffff0000;
  }

  /// Asks for memory that a stream will reach soon. The address may lie outside any object.
  static void prefetch(const void* near, std::ptrdiff_t bytes_ahead) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave an object
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(near) + bytes_ahead));
  }

 private:
  /// The lanes of `a` whose numbers have the bit `Distance` change places with those of `b` that lack it.
  template <int Distance, class Vector, int... Lane>
  [[gnu::always_inline]] static void swap_corners(Vector& a, Vector& b, std::integer_sequence<int, Lane...>) {
    const Vector lower = __builtin_shufflevector(a, b, ((Lane & Distance) != 0 ? lanes + Lane - Distance : Lane)...);
    b = __builtin_shufflevector(a, b, ((Lane & Distance) != 0 ? lanes + Lane : Lane + Distance)...);
    a = lower;
  }

  template <int Distance, bool Largest, class Vector>
  [[gnu::always_inline]] static Vector fold_each(Vector* vectors) {
    if constexpr (Distance == 0) {
      return vectors[0];
    } else {
#pragma GCC unroll 8
      for (int i = 0; i < Distance; ++i) {
        Vector& other = vectors[i + Distance];
        swap_corners<Distance>(vectors[i], other, std::make_integer_sequence<int, lanes>{});
        vectors[i] = Largest ? larger(vectors[i], other) : vectors[i] + other;
      }
      return fold_each<Distance / 2, Largest>(vectors);
    }
  }

  template <int Distance, class Vector, int... Lane>
  static Vector exchange(Vector vector, std::integer_sequence<int, Lane...>) {
    return __builtin_shufflevector(vector, vector, (Lane ^ Distance)...);
  }

  template <int Distance, bool Largest, class Vector>
  static Vector fold(Vector vector) {
    if constexpr (Distance == 0) {
      return vector;
    } else {
      const Vector other = exchange<Distance>(vector, std::make_integer_sequence<int, lanes>{});
      return fold<Distance / 2, Largest>(Largest ? larger(vector, other) : vector + other);
    }
  }
};

}  // namespace serve::detail
