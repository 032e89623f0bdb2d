#pragma once
// A matrix as tuned kernels take it: in its packed form, if its codec lowers to one, and otherwise as it is.

#include <string>

#include "src/backend/weight_reader.hpp"

namespace serve::detail {

inline MatrixFormat lowered(const MatrixFormat& format) {
  return {format.outputs, format.inputs, format.codec.lowered()};
}

/// As `reader.read_matrix`, but the sink takes the blocks of `lowered(reader.format(name))`.
void read_lowered(WeightReader& reader, const std::string& name, const WeightReader::Sink& sink);

}  // namespace serve::detail
