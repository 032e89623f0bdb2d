#pragma once
// The delta rule on one strip of a head's state in fp32 or bf16 that is written at every token.

#include "kernels/cpu/vector/state_strips.hpp"

namespace serve::detail {

template <class Isa, class Number>
struct DeltaRuleLoop {
  /// The first sweep brings the strip into cache. After that a token costs one sweep, which updates the state, reads
  /// the output from it, and recalls the next token's key from it.
  static void advance(const StripRun& run) {
    Sums recalled = {};
    const std::byte* words = run.state;
    for (int row = 0; row < run.key_size; row += rows, words += line_bytes) {
      if (run.tokens == 1) prefetch_next_strip(run, row, 0);
      for (int v = 0; v < vectors; ++v) {
        const auto word = V::template load<Words>(words + v * V::vector_bytes);
        for (int i = 0; i < rows; ++i) {
          recalled[i][v] = V::multiply_add(Strip::value_in(word, i), V::all(run.keys[row + i]), recalled[i][v]);
        }
      }
    }
    for (int token = 0; token + 1 < run.tokens; ++token) {
      sweep<false>(run, token, recalled);
    }
    sweep<true>(run, run.tokens - 1, recalled);
  }

 private:
  using V = Simd<Isa>;
  using Strip = FloatStrip<Isa, Number>;
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  static constexpr int lanes = V::lanes;
  static constexpr int vectors = V::strip_vectors;
  static constexpr int rows = Strip::word_rows;
  static constexpr int line_bytes = Strip::line_bytes;
  using Sums = Floats[rows][vectors];

  static Floats total(const Sums& sums, int v) { return rows == 1 ? sums[0][v] : sums[0][v] + sums[rows - 1][v]; }

  /// A lone token's two sweeps each ask for half of it, so that memory never rests.
  [[gnu::always_inline]] static void prefetch_next_strip(const StripRun& run, int row, int sweep) {
    const int line = run.tokens == 1 ? (sweep * run.key_size + row) / 2 / rows : row / rows;
    for (int byte = 0; byte < line_bytes; byte += 64) {
      V::prefetch(run.state, (run.key_size / rows + line) * line_bytes + byte);
    }
  }

  template <bool IsLast>
  [[gnu::always_inline]] static void sweep(const StripRun run, int token, Sums& recalled) {
    const std::ptrdiff_t at = token * run.stride;
    const Floats decay = V::all(run.decays[at]);
    Floats corrections[vectors];
    for (int v = 0; v < vectors; ++v) {
      corrections[v] = (V::load(run.values + at + v * lanes) - decay * total(recalled, v)) * run.rates[at];
    }
    std::memset(recalled, 0, sizeof recalled);
    Sums outputs = {};
    std::byte* words = run.state;
    for (int row = 0; row < run.key_size; row += rows, words += line_bytes) {
      if constexpr (IsLast) prefetch_next_strip(run, row, 1);
      Floats keys[rows];
      Floats queries[rows];
      Floats next_keys[rows];
      for (int i = 0; i < rows; ++i) {
        keys[i] = V::held(V::all(run.keys[at + row + i]));
        queries[i] = V::held(V::all(run.queries[at + row + i]));
        if constexpr (!IsLast) next_keys[i] = V::held(V::all(run.keys[at + run.stride + row + i]));
      }
      for (int v = 0; v < vectors; ++v) {
        const auto word = V::template load<Words>(words + v * V::vector_bytes);
        Words kept[rows];
        for (int i = 0; i < rows; ++i) {
          const Floats state = V::multiply_add(corrections[v], keys[i], Strip::value_in(word, i) * decay);
          outputs[i][v] = V::multiply_add(state, queries[i], outputs[i][v]);
          kept[i] = Strip::rounded(state);
          if constexpr (!IsLast) recalled[i][v] = V::multiply_add(Floats(kept[i]), next_keys[i], recalled[i][v]);
        }
        V::store(words + v * V::vector_bytes, Strip::joined(kept));
      }
    }
    for (int v = 0; v < vectors; ++v) {
      V::store(run.values + at + v * lanes, total(outputs, v));
    }
  }
};

}  // namespace serve::detail
