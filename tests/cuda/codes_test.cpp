// A codec's `encode` and `decode` give the same bits on the device as on the host.

#include <serve/study/catalogue.hpp>

#include "tests/cuda/twins.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(codes)

constexpr int matrix_height = 96;
constexpr int matrix_width = 300;  // The last tile of a row is ragged.

/// Rows that range from subnormal to huge, then zeros, then multiples of a half, which make ties.
std::vector<float> awkward_matrix() {
  std::vector<float> values = Table::random(1, matrix_height, matrix_width, 2).values;
  for (int i = 0; i < std::ssize(values); ++i) {
    const int row = i / matrix_width;
    values[i] *= static_cast<float>(random_unit(2, i));
    if (row < 24) values[i] = std::ldexp(values[i], 10 * row - 135);
    if (row == 24) values[i] = 0;
    if (row >= 64) values[i] = std::clamp(std::round(8 * values[i]) / 2, -8.0F, 8.0F);
  }
  return values;
}

template <class T>
std::vector<T> contents_of(const gpu::Memory& memory) {
  std::vector<T> values(memory.size() / sizeof(T));
  gpu::check(cudaMemcpy(values.data(), memory.data(), memory.size(), cudaMemcpyDefault), "a download");
  return values;
}

void check_same_codes(const AnyCodec& codec) {
  constexpr int layer = 3;
  constexpr int position = 77;
  const std::vector<float> values = awkward_matrix();
  std::vector<std::byte> blocks(codec.bytes(matrix_height, matrix_width));
  std::vector<float> decoded(values.size());
  for (int row = 0; row < matrix_height; row += codec.rows()) {
    const int first = row * matrix_width;
    std::byte* band = &blocks[codec.bytes(row, matrix_width)];
    codec.encode(&values[first], matrix_width, {layer, position, first}, band);
    codec.decode(band, matrix_width, &decoded[first]);
  }

  gpu::Stream stream;
  const gpu::Memory wide = gpu::Memory::copy_of(values.data(), std::ssize(values) * Bytes{sizeof(float)});
  const gpu::Memory narrow = gpu::Memory::on_device(std::ssize(blocks));
  const gpu::Memory layers = gpu::Memory::copy_of(&layer, sizeof layer);
  const gpu::StateMatrices matrix{.state = narrow.data(),
                                  .records = 1,
                                  .value_heads = 1,
                                  .key_size = matrix_height,
                                  .value_size = matrix_width,
                                  .layers = layers.data<int>(),
                                  .position = position,
                                  .values = wide.data<float>()};
  const auto kernels = gpu::device_codecs().states.find(codec.type());
  BOOST_TEST_REQUIRE((kernels != gpu::device_codecs().states.end()), "add the scheme to every_codec.hpp");
  kernels->second.encode(stream, codec.object(), matrix);
  kernels->second.decode(stream, codec.object(), matrix);
  stream.finish();
  BOOST_TEST((contents_of<std::byte>(narrow) == blocks));
  BOOST_TEST((contents_of<float>(wide) == decoded));
}

BOOST_AUTO_TEST_CASE(of_every_shipped_scheme) {
  int checked = 0;
  const Catalogue catalogue = shipped_policies();
  for (const auto& scheme : catalogue.quants()) {
    BOOST_TEST_INFO_SCOPE(scheme.name);
    const CodecTable table = codecs_of(scheme.name);
    for (const AnyCodec& codec : {table.weights(Role::mlp_up, 0), table.keys(0), table.values(0), table.state()}) {
      if (codec.form() == Form::bf16 || codec.form() == Form::fp32) continue;
      check_same_codes(codec);
      ++checked;
    }
  }
  BOOST_TEST(checked >= 20);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
