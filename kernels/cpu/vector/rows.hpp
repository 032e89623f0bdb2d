#pragma once
// The inner loops that work along one row. instruction_set.hpp says what each computes.

#include "kernels/cpu/vector/simd.hpp"

namespace serve::detail {

template <class Isa>
struct RowLoops {
  using V = Simd<Isa>;
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  using HalfWords = typename V::HalfWords;
  static constexpr int lanes = V::lanes;

  static float sum_of_squares(const float* input, int count) {
    Floats sums{};
    for (int i = 0; i < count; i += lanes) {
      const Floats x = V::load(input + i, count - i);
      sums = V::multiply_add(x, x, sums);
    }
    return V::sum_of_lanes(sums);
  }

  static void scale(const float* input, float scale, const float* factors, int count, float* output) {
    for (int i = 0; i < count; i += lanes) {
      const Floats scaled = V::load(input + i, count - i) * scale;
      V::store(output + i, factors ? scaled * V::load(factors + i, count - i) : scaled, count - i);
    }
  }

  template <Floats (*Gate)(Floats)>
  static void multiply_by(const float* input, const float* gates, int count, float* output) {
    for (int i = 0; i < count; i += lanes) {
      V::store(output + i, V::load(input + i, count - i) * Gate(V::load(gates + i, count - i)), count - i);
    }
  }

  static void widen(const std::byte* input, std::ptrdiff_t input_stride, Rows output, std::ptrdiff_t ahead) {
    for (int row = 0; row < output.count; ++row, input += input_stride) {
      for (int line = 0; line < output.width * int{sizeof(BFloat16)}; line += 64) {
        V::prefetch(input, ahead + line);
      }
      for (int i = 0; i < output.width; i += lanes) {
        const auto halves = V::template load<HalfWords>(input + i * sizeof(BFloat16), output.width - i);
        V::store(output[row] + i, V::widen(halves) << 16, output.width - i);
      }
    }
  }

  static void transpose(Rows from, Rows to) {
    const int whole_rows = from.count / lanes * lanes;
    const int whole_columns = from.width / lanes * lanes;
    for (int column = 0; column < whole_columns; column += lanes) {
      for (int row = 0; row < whole_rows; row += lanes) {
        Floats square[lanes];
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          square[i] = V::load(from[row + i] + column);
        }
        V::transpose(square);
#pragma GCC unroll 16
        for (int i = 0; i < lanes; ++i) {
          V::store(to[column + i] + row, square[i]);
        }
      }
    }
    for (int row = 0; row < from.count; ++row) {
      for (int column = row < whole_rows ? whole_columns : 0; column < from.width; ++column) {
        to[column][row] = from[row][column];
      }
    }
  }

  static void narrow(const float* input, int count, std::byte* output) {
    int i = 0;
    for (; i + lanes <= count; i += lanes) {  // A ragged end within the loop would cost it its constants' registers.
      V::store(output + i * sizeof(BFloat16), narrowed(V::load(input + i)));
    }
    if (i < count) V::store(output + i * sizeof(BFloat16), narrowed(V::load(input + i, count - i)), count - i);
  }

  /// A vector's worth of queries goes through each stage together, as one alone would wait for every result.
  /// Scores are masked by choice and not by arithmetic, because those of unused slots may be NaN.
  static void softmax_step(Rows scores, const int* valid, SoftmaxState* states, float* shrinks) {
    for (int first = 0; first < scores.count; first += lanes, valid += lanes, states += lanes) {
      const int queries = std::min(lanes, scores.count - first);
      Floats by_query[lanes];
      for (int query = 0; query < lanes; ++query) {
        by_query[query] =
            query < queries ? largest_by_lane(scores[first + query], valid[query], states[query].largest) : Floats{};
      }
      float largest[lanes];
      V::store(largest, V::largest_lanes(by_query));
      float falls[lanes] = {};
      for (int query = 0; query < queries; ++query) {
        by_query[query] = to_weights(scores[first + query], valid[query], scores.width, largest[query]);
        falls[query] = states[query].largest == largest[query] ? 0 : states[query].largest - largest[query];
      }
      float totals[lanes];
      V::store(totals, V::sums_of_lanes(by_query));
      V::store(falls, V::exp(V::load(falls)));
      for (int query = 0; query < queries; ++query) {
        shrinks[first + query] = falls[query];
        states[query] = {largest[query], states[query].total * falls[query] + totals[query]};
      }
    }
  }

  static float exponentials(const float* logits, int count, float peak, float temperature, float* weights) {
    Floats sums{};
    for (int i = 0; i < count; i += lanes) {
      const Floats values = V::exp((V::load(logits + i, count - i) - peak) / temperature);
      V::store(weights + i, values, count - i);
      sums += V::lane_numbers() < count - i ? values : Floats{};
    }
    return V::sum_of_lanes(sums);
  }

  static void convolve(const float* const* inputs, const float* weights, int taps, int count, float* output) {
    for (int i = 0; i < count; i += lanes) {
      Floats sum{};
      for (int tap = 0; tap < taps; ++tap) {
        const Floats weight = V::load(weights + tap * count + i, count - i);
        sum = V::multiply_add(V::load(inputs[tap] + i, count - i), weight, sum);
      }
      V::store(output + i, V::silu(sum), count - i);
    }
  }

 private:
  static HalfWords narrowed(Floats x) { return __builtin_convertvector(V::round_to_bf16(x) >> 16, HalfWords); }

  static Floats largest_by_lane(const float* scores, int valid, float so_far) {
    Floats largest = V::all(so_far);
    for (int i = 0; i < valid; i += lanes) {
      largest = V::lane_numbers() < valid - i ? V::larger(V::load(scores + i), largest) : largest;
    }
    return largest;
  }

  /// Returns their sums by lane.
  static Floats to_weights(float* scores, int valid, int count, float largest) {
    Floats totals{};
    for (int i = 0; i < count; i += lanes) {
      const Floats weights = V::lane_numbers() < valid - i ? V::exp(V::load(scores + i) - largest) : Floats{};
      V::store(scores + i, weights);
      totals += weights;
    }
    return totals;
  }
};

}  // namespace serve::detail
