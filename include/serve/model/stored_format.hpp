#pragma once

#include <string>

#include <serve/core/types.hpp>
#include <serve/quant/forms.hpp>

namespace serve::detail {

/// How a quantized checkpoint stores one matrix, and what holds the same numbers in memory.
struct StoredFormat {
  enum class Codes {
    none,  ///< The checkpoint left this matrix in floats.
    integer,
    fp8,
    fp4,
  };

  std::string name;  ///< For people, as in "awq int4-g128".
  Codes codes = Codes::none;
  Bytes bytes = 0;  ///< In the files, with its scales, zero points and indices.
  Form form = Form::fp32;
  float unit = 1;  ///< For a table form: the factor of every entry of the codebook.

  bool block_scales = false;  ///< FP8 with a scale for each block of the matrix, which takes a kernel of its own.

  bool quantized() const { return codes != Codes::none; }
  bool operator==(const StoredFormat&) const = default;
};

}  // namespace serve::detail
