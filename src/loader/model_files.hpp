#pragma once
// What the files of a model's folder say.

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <serve/core/types.hpp>
#include <serve/model/shape.hpp>

#include "src/loader/fields.hpp"
#include "src/model/checkpoint.hpp"

namespace serve::detail {

// What a quantized checkpoint's config adds to its tensors. Which matrix has which format is not among it: the lists
// of modules in published configs are often wrong, and the tensors say it themselves.

struct QuantizationConfig {
  bool present = false;
  bool zeros_less_one = true;  ///< GPTQ's first format stores each zero point minus 1.
  bool symmetric = false;      ///< Of GPTQ, unless a matrix has zero points that differ.
  // Set if it says so of every matrix. One that had lost these tensors would pass for a sound one of another format.
  bool has_zero_points = false;
  bool reorders_inputs = false;
  /// Every size that it names for the inputs, and for the outputs, that share a scale. The number of scales does not
  /// tell the size if the last group is short.
  std::vector<int> group_widths;
  std::vector<int> group_heights;
};

/// Calls `read` with the config's object on quantization, wherever it is kept, and its method, if there is one.
void visit_quantization(const std::filesystem::path& config_file,
                        const std::function<void(const Fields&, const std::string& method)>& read);

/// Throws InputError for a method or a variant whose tensors would not mean what the reader takes them for.
QuantizationConfig read_quantization(const std::filesystem::path& config_file);

/// The shape that a config.json of transformers describes. Throws InputError for one that the layers would not run as
/// transformers does, and for sizes that contradict each other or are past the limits in docs/models.md.
ModelShape read_shape(const std::filesystem::path& config_file);

/// What a config says each matrix is stored as, for `sim`, which has no tensors to ask. Empty if it is not quantized.
/// Scales are taken to have 16 bits unless their format has its own.
std::map<std::string, StoredFormat> configured_formats(const std::filesystem::path& config_file,
                                                       const ModelShape& shape);

struct TokenLimits {
  std::vector<TokenId> stop_tokens;  ///< Rising.
  int text_vocabulary = 0;
};

/// The stop tokens are all that config.json, generation_config.json and the tokenizer name: Qwen3.5's config lacks the
/// one that ends a turn. Ids that the model cannot produce are left out. Without a tokenizer.json, every id has text.
TokenLimits read_token_limits(const std::filesystem::path& folder, int vocabulary);

/// Opens the safetensors files of `folder`, and throws InputError unless they hold just the tensors of `shape`.
/// Like transformers, it unties a head that the config calls tied if the files hold one that is not the embedding.
/// It fills in `shape.stored`.
std::shared_ptr<const Checkpoint> open_checkpoint(const std::filesystem::path& folder, ModelShape& shape);

}  // namespace serve::detail
