#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <serve/core/progress.hpp>
#include <serve/model/shape.hpp>

namespace serve {
namespace detail {
class Checkpoint;
}

/// A model's shape and where its weights come from. Opening one reads no weights, and copies are cheap.
struct Model {
  std::string name;  ///< As the user gave it.
  ModelShape shape;
  std::vector<TokenId> stop_tokens;  ///< The tokens that end a text or a chat turn.
  /// Ids from here up to the shape's vocabulary are padding with no text, and are never sampled.
  int text_vocabulary = 0;
  std::filesystem::path folder;  ///< Holds the tokenizer's files; empty for a built-in shape.
  /// The mapped tensors. Without them the back end makes weights up from the engine's seed.
  std::shared_ptr<const detail::Checkpoint> checkpoint;

  bool synthetic() const { return checkpoint == nullptr; }
};

/// The tokens that quantizers run a model on, window by window.
using TokenWindows = std::vector<std::vector<TokenId>>;

/// Opens a built-in shape (`qwen3.5-4b`), a folder, or a hub id (`owner/name`), which is downloaded if it has to be.
/// Of a model that only `sim` can run, it reads only the shape.
Model open_model(const std::string& name, const Progress& progress = {});

/// As open_model, but reads and downloads only config.json, which is all that `sim` needs. The weights are synthetic.
/// A folder of quantized weights is opened whole, since its tensors tell their sizes better than its config does.
Model open_model_shape(const std::string& name, const Progress& progress = {});

/// The model together with its head for multi-token prediction, which is otherwise left in the files. An engine calls
/// this if its drafter uses the head. Throws InputError if there is none.
Model with_mtp(Model model);

/// For `sim`: the model as its checkpoints in a format are published, in place of any that its config names. The
/// embedding and the head stay in 16 bits. Throws InputError for a name that is not among published_formats().
Model with_quantization(Model model, std::string_view format);
std::vector<std::string> published_formats();

/// A model of any shape, with synthetic weights and no stop tokens.
Model synthetic_model(std::string name, ModelShape shape);

/// The published model of that name, with synthetic weights; empty if `name` is none of built_in_models().
std::optional<Model> built_in_model(std::string_view name);

/// The names of the built-in shapes.
std::vector<std::string> built_in_models();

}  // namespace serve
