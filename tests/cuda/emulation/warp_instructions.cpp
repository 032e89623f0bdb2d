// The instructions that a warp does together, written out from the PTX manual's layouts of fragments
// ("Matrix Fragments for mma.m16n8k16 with floating point type", and "ldmatrix").

#include <serve/quant/floats.hpp>

#include "tests/cuda/emulation/emulation.hpp"

namespace serve::test::emulation {
namespace {

float element(const std::uint32_t* pairs, int i) {
  return BFloat16{static_cast<std::uint16_t>(pairs[i / 2] >> (i % 2 * 16))}.value();
}

void load_matrices(Operands (&warp)[lanes], bool transposed) {
  const std::uint16_t* rows[lanes];
  for (int lane = 0; lane < lanes; ++lane) {
    rows[lane] = warp[lane].in<const std::uint16_t*>();
  }
  for (int lane = 0; lane < lanes; ++lane) {
    std::uint16_t values[4][2];
    for (int i = 0; i < 8; ++i) {
      const int matrix = i / 2;
      const int row = lane / 4;
      const int column = lane % 4 * 2 + i % 2;
      values[matrix][i % 2] = transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
    }
    warp[lane].out(values);
  }
}

}  // namespace

void do_nothing(Operands (& /*warp*/)[lanes]) {}

void do_shuffle(Operands (&warp)[lanes]) {
  for (Operands& lane : warp) {
    lane.out(warp[lane.in<ShuffleInput>().source % lanes].in<ShuffleInput>().value);
  }
}

void do_vote_all(Operands (&warp)[lanes]) {
  bool all = true;
  for (const Operands& lane : warp) {
    all = all && lane.in<bool>();
  }
  for (Operands& lane : warp) {
    lane.out(all);
  }
}

void do_mma(Operands (&warp)[lanes]) {
  float a[16][16];
  float b[16][8];
  float c[16][8];
  for (int lane = 0; lane < lanes; ++lane) {
    const auto input = warp[lane].in<MmaInput>();
    const int group = lane / 4;
    const int in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const bool upper = i < 2 || (4 <= i && i < 6);
      a[upper ? group : group + 8][2 * in_group + i % 2 + (i < 4 ? 0 : 8)] = element(input.left, i);
    }
    for (int i = 0; i < 4; ++i) {
      b[2 * in_group + i % 2 + (i < 2 ? 0 : 8)][group] = element(input.right, i);
      c[i < 2 ? group : group + 8][2 * in_group + i % 2] = input.sums[i];
    }
  }
  for (int i = 0; i < 16 * 16; ++i) {
    for (int column = 0; column < 8; ++column) {
      c[i % 16][column] += a[i % 16][i / 16] * b[i / 16][column];
    }
  }
  for (int lane = 0; lane < lanes; ++lane) {
    const float* upper = &c[lane / 4][2 * (lane % 4)];
    const float* lower = &c[lane / 4 + 8][2 * (lane % 4)];
    warp[lane].out(float4{upper[0], upper[1], lower[0], lower[1]});
  }
}

void do_load_matrices(Operands (&warp)[lanes]) { load_matrices(warp, false); }
void do_load_matrices_transposed(Operands (&warp)[lanes]) { load_matrices(warp, true); }

}  // namespace serve::test::emulation
