#pragma once
// The kernels for a codec that has only its own `encode` and `decode`: a thread for each tile.

#include "kernels/cuda/device/blocks.cuh"
#include "kernels/cuda/device_codecs.hpp"

namespace serve::detail::gpu {

inline constexpr int codec_threads = 128;

/// A block for each output row and 128 tiles. A tile of several rows is decoded once for each.
template <Codec C>
__global__ void decode_rows(const __grid_constant__ C codec, EncodedMatrix matrix, int first, const List<int>* picks,
                            Activations output) {
  follow_earlier_kernels();
  const int tile = block_row() * codec_threads + thread_index();
  if (tile * C::cols >= output.stride || (picks != nullptr && block_column() >= picks->size)) return;
  const int row = picks != nullptr ? (*picks)[block_column()] : first + block_column();
  const int tiles = parts_of(matrix.width, C::cols);
  float values[C::rows * C::cols] = {};
  if (row < matrix.height && tile < tiles) {
    codec.decode(load_block(blocks_at<C>(matrix.blocks)[std::int64_t{row / C::rows} * tiles + tile]), values);
  }
  const auto value = [&](int i) { return tile * C::cols + i < matrix.width ? values[row % C::rows * C::cols + i] : 0; };
  BFloat16* decoded = output[block_column()] + tile * C::cols;
  constexpr int at_once = C::cols % 8 == 0 ? 8 : 1;
#pragma unroll
  for (int i = 0; i < C::cols; i += at_once) {
    if (tile * C::cols + i >= output.stride) break;
    if constexpr (at_once == 8) {
      const auto pair = [&](int j) { return pair_of(value(i + j), value(i + j + 1)); };
      as<uint4>(decoded + i) = {pair(0), pair(2), pair(4), pair(6)};
    } else {
      decoded[i] = narrow(value(i));
    }
  }
}

template <Codec C>
MatrixKernels matrix_kernels() {
  static constexpr auto decode = [](Stream& stream, const void* codec, EncodedMatrix matrix, int first,
                                    const List<int>* picks, int count, Activations output) {
    const Grid grid{count, parts_of(output.stride, codec_threads * C::cols), codec_threads};
    launch(stream, grid, decode_rows<C>, codec_at<C>(codec), matrix, first, picks, output);
  };
  return {[](Stream& stream, const void* codec, EncodedMatrix matrix, int first, int count, Activations output) {
            decode(stream, codec, matrix, first, nullptr, count, output);
          },
          [](Stream& stream, const void* codec, EncodedMatrix matrix, const List<int>* picks, int most,
             Activations output) { decode(stream, codec, matrix, 0, picks, most, output); }};
}

/// A block for each record and 128 tiles.
template <Codec C, bool Encodes>
__global__ void recode_state(const __grid_constant__ C codec, StateMatrices state) {
  follow_earlier_kernels();
  const int record = block_column();
  const int tile = block_row() * codec_threads + thread_index();
  const int tiles = parts_of(state.value_size, C::cols);
  const int first_row = tile / tiles * C::rows;
  const int first_column = tile % tiles * C::cols;
  if (first_row >= state.key_size) return;
  typename C::Block& block = blocks_at<C>(state.state + std::int64_t{record} * state.record_bytes)[tile];
  float values[C::rows * C::cols] = {};
  if constexpr (!Encodes) codec.decode(block, values);
  for (int i = 0; i < C::rows * C::cols; ++i) {
    const int row = first_row + i / C::cols;
    const int column = first_column + i % C::cols;
    if (row >= state.key_size || column >= state.value_size) continue;
    float& wide = state.values[(std::int64_t{record} * state.key_size + row) * state.value_size + column];
    if constexpr (Encodes) {
      values[i] = wide;
    } else {
      wide = values[i];
    }
  }
  if constexpr (Encodes) {
    const int head = record % state.value_heads;
    const int element = (head * state.key_size + first_row) * state.value_size + first_column * C::rows;
    block = encode_tile(codec, values, {state.layers[record / state.value_heads], state.position, element});
  }
}

template <Codec C, bool Encodes>
void recode(Stream& stream, const void* codec, const StateMatrices& state) {
  const int tiles = parts_of(state.key_size, C::rows) * parts_of(state.value_size, C::cols);
  const Grid grid{state.records, parts_of(tiles, codec_threads), codec_threads};
  launch(stream, grid, recode_state<C, Encodes>, codec_at<C>(codec), state);
}

}  // namespace serve::detail::gpu
