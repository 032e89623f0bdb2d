#pragma once
// Where a quantized matrix's numbers lie in a checkpoint. Every supported format comes down to
//
//   weight[output][input] = scale[band][group] * (code[output][input] - zero[band][group])
//
// where a band is some consecutive outputs, and a group some inputs. Codes in FP8 and FP4 have no zero point.

#include <optional>
#include <string>

#include <serve/model/tensors.hpp>

#include "src/loader/packed_table.hpp"
#include "src/loader/quantization_config.hpp"

namespace serve::detail {

struct QuantizedLayout {
  std::string method;
  int outputs = 0;
  int inputs = 0;
  StoredFormat::Codes kind = StoredFormat::Codes::integer;
  PackedTable codes;

  NamedTensor scales;
  bool scales_inputs_first = false;
  int bands = 1;
  int groups = 1;
  int band_height = 1;
  int group_width = 1;

  std::optional<PackedTable> zeros;  ///< Without them, each is the middle of the codes' range.
  bool zeros_less_one = false;
  bool said_symmetric = false;
  std::optional<NamedTensor> group_of_input;  ///< With it, a group's inputs need not be consecutive ("act-order").
  std::optional<NamedTensor> divisor;         ///< One number, by which every scale is divided.
  Bytes bytes = 0;                            ///< Of all these tensors.
};

/// Takes a matrix's tensors out of `unclaimed` if it is stored quantized, and leaves them if not. The format is told
/// from their names, types and shapes alone. Throws InputError, naming a tensor, if they fit none.
std::optional<QuantizedLayout> claim_quantized(const TensorSpec& matrix, NamedTensors& unclaimed,
                                               const QuantizationConfig& config);

}  // namespace serve::detail
