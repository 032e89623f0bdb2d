#pragma once
// The tensors that a shape calls for. Checkpoints are checked against this list, and memory is counted from it.

#include <optional>
#include <string>
#include <vector>

#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve::detail {

/// Its name is as in a checkpoint, less the prefix: `embed_tokens.weight`, `layers.3.mlp.up_proj.weight`. A tied
/// embedding has the role `head`.
struct TensorSpec : LayerTensor {
  int layer = 0;
  std::optional<StoredFormat> stored;  ///< Set for the matrices of a quantized checkpoint.

  std::int64_t elements() const;
  bool is_of_experts() const { return name.find("mlp.experts.") != std::string::npos; }  ///< Of the routed ones.
};

std::vector<TensorSpec> tensors_of(const ModelShape& shape);

/// What the names of a layer's tensors begin with.
std::string layer_prefix(const ModelShape& shape, int layer);

/// Whether a matrix stays as a quantized checkpoint has it. One that is stored quantized is never rounded again, and
/// can only be widened to fp32. One that is stored in floats takes the table's codec, unless that is bf16, the default.
bool stays_as_stored(const TensorSpec& tensor, const CodecTable& codecs);

/// What holds a tensor: the table's codec, or one that is exact for what stays as stored. fp32 if it has no role.
AnyCodec codec_of(const TensorSpec& tensor, const CodecTable& codecs);

/// A tensor's size in its codec's own blocks, or in the checkpoint's files if it stays as stored.
Bytes nominal_bytes(const TensorSpec& tensor, const CodecTable& codecs);

/// The quantized formats of a checkpoint in words, with how real kernels hold them; empty if it has none.
std::string stored_formats(const ModelShape& shape, const CodecTable& codecs, bool has_tensors);

}  // namespace serve::detail
