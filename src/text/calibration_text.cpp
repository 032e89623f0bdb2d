#include "src/text/calibration_text.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/quant/quantizer.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

/// Joined quantizers see one run of the model, so it is enough that one of them names the text.
const CalibrationText& named_text(const CodecTable& codecs) {
  const CalibrationText* named = nullptr;
  for (const auto& quantizer : codecs.quantizers()) {
    const CalibrationText& text = quantizer->text;
    if (text.file.empty()) continue;
    if (named != nullptr &&
        (named->file != text.file || named->tokens != text.tokens || named->window != text.window)) {
      throw InputError(
          "joined quantizers share one calibration text; set text, tokens and window for only one of them");
    }
    named = &text;
  }
  if (named == nullptr) throw InputError("a calibrated quantizer needs a text to run the model on: --set text=FILE");
  return *named;
}

std::vector<TokenId> tokens_of_file(const Tokenizer& tokenizer, const std::string& file) {
  constexpr Bytes largest_text = Bytes{64} << 20;
  const std::string text = replace_all(replace_all(read_text(file, largest_text), "\r\n", "\n"), "\r", "\n");
  try {
    return tokenizer.encode(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file, error.what()));
  }
}

}  // namespace

TokenWindows calibration_windows(const Model& model, const CodecTable& codecs) {
  const CalibrationText& text = named_text(codecs);
  const Tokenizer tokenizer = Tokenizer::load(model.folder);
  const std::vector<TokenId> tokens = tokens_of_file(tokenizer, text.file);
  if (std::ssize(tokens) < text.tokens) {
    throw InputError(fmt::format("{} has {} tokens, and calibration asks for {}; give a longer text, or --set tokens=N",
                                 text.file, tokens.size(), text.tokens));
  }
  if (std::ranges::max(tokens) >= model.shape.vocabulary) {
    throw InputError(fmt::format("{} has a token that {} has no embedding for", text.file, model.name));
  }
  const std::optional<TokenId> bos = tokenizer.bos();
  const Tokens length = std::max<Tokens>(1, std::min<Tokens>(text.window, model.shape.max_positions - (bos ? 1 : 0)));
  TokenWindows windows(ceil_div(Tokens{text.tokens}, length));
  const Tokens gap = (std::ssize(tokens) - text.tokens) / std::ssize(windows);
  for (Tokens i = 0; i < std::ssize(windows); ++i) {
    const auto first = tokens.begin() + i * (length + gap);
    if (bos) windows[i].push_back(*bos);
    windows[i].insert(windows[i].end(), first, first + std::min(length, text.tokens - i * length));
  }
  return windows;
}

}  // namespace serve::detail
