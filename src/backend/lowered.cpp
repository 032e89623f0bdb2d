#include "src/backend/lowered.hpp"

#include <vector>

namespace serve::detail {

void read_lowered(WeightReader& reader, const std::string& name, const WeightReader::Sink& sink) {
  const MatrixFormat format = reader.format(name);
  const AnyCodec& codec = format.codec;
  if (!codec.lowers()) return reader.read_matrix(name, sink);
  const AnyCodec packed = codec.lowered();
  reader.read_matrix(name, [&](int first_row, int rows, const std::byte* blocks) {
    std::vector<std::byte> bytes(packed.bytes(round_up(rows, codec.rows()), format.inputs));
    for (int row = 0; row < rows; row += codec.rows()) {
      codec.lower(blocks + codec.bytes(row, format.inputs), format.inputs, &bytes[packed.bytes(row, format.inputs)]);
    }
    sink(first_row, rows, bytes.data());
  });
}

}  // namespace serve::detail
