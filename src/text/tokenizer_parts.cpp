#include "src/text/tokenizer_parts.hpp"

#include <charconv>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/support/json.hpp"
#include "src/text/unicode.hpp"

namespace serve::detail {

void AddedTokens::add(std::string_view text, TokenId token) {
  first_bytes_.set(static_cast<unsigned char>(text.front()));
  std::size_t node = 0;
  for (const unsigned char byte : text) {
    const auto [child, is_new] = children_.try_emplace(node * 256 + byte, token_at_.size());
    if (is_new) token_at_.emplace_back();
    node = child->second;
  }
  token_at_[node] = token;
}

AddedTokens::Match AddedTokens::longest_prefix(std::string_view text) const {
  Match longest;
  if (text.empty() || !first_bytes_[static_cast<unsigned char>(text.front())]) return longest;
  std::size_t node = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto child = children_.find(node * 256 + static_cast<unsigned char>(text[i]));
    if (child == children_.end()) break;
    node = child->second;
    if (const std::optional<TokenId> token = token_at_[node]) longest = {*token, i + 1};
  }
  return longest;
}

std::optional<TokenId> AddedTokens::find(std::string_view text) const {
  const Match match = longest_prefix(text);
  return match.length > 0 && match.length == text.size() ? std::optional(match.token) : std::nullopt;
}

void AddedTokens::cut(std::string_view text, std::vector<TokenId>& tokens,
                      const std::function<void(std::string_view)>& between) const {
  for (std::size_t at = 0; at < text.size();) {
    const Match match = longest_prefix(text.substr(at));
    if (match.length == 0) {
      ++at;
      continue;
    }
    if (at > 0) between(text.substr(0, at));
    tokens.push_back(match.token);
    text.remove_prefix(at + match.length);
    at = 0;
  }
  if (!text.empty()) between(text);
}

namespace {

namespace fs = std::filesystem;

constexpr Bytes max_file_size = Bytes{128} << 20;
constexpr TokenId max_tokens = 1 << 22;
constexpr std::size_t max_added_token_size = 256;  // bounds the search at each byte of a text
constexpr std::size_t max_steps = 16;

/// What a ByteLevel step with `use_regex` splits by. The file does not spell it out.
constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr std::string_view qwen2_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
/// The same, but that a word keeps its combining marks.
constexpr std::string_view qwen3_5_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Null if it is absent.
const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

/// Short, and on one line.
std::string shown(const Json& value) { return fmt::format("{:.60}", value.dump(-1, ' ', true)); }

/// Runs `read`, and puts `place` before any complaint of its own or of the JSON library.
void reading(const std::string& place, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", place, error.what()));
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw InputError(fmt::format("{}: {}", place, cause.substr(cause.find("] ") + 2)));
  }
}

[[noreturn]] void refuse(const Json& object, const char* key) {
  throw InputError(fmt::format("{} {} is not supported", key, shown(member(object, key))));
}

/// Refuses each option that is set to anything but null, false, zero or "".
void require_off(const Json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const Json& value = member(object, key);
    const bool is_empty_text = value.is_string() && value.get_ref<const std::string&>().empty();
    if (!value.is_null() && value != Json(false) && value != 0 && !is_empty_text) refuse(object, key);
  }
}

/// A component as a flat list: none for null, and the members of a Sequence, which keeps them under `list_key`.
std::vector<const Json*> steps_of(const Json& component, const char* list_key) {
  if (component.is_null()) return {};
  if (component.at("type") != "Sequence") return {&component};
  std::vector<const Json*> steps;
  for (const Json& inner : component.at(list_key)) {
    const std::vector<const Json*> inner_steps = steps_of(inner, list_key);
    steps.insert(steps.end(), inner_steps.begin(), inner_steps.end());
    if (steps.size() > max_steps) throw InputError(fmt::format("has more than {} steps", max_steps));
  }
  return steps;
}

TokenId token_id(const Json& value) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() >= max_tokens) {
    throw InputError(fmt::format("the id {} is not a whole number from 0 to {}", shown(value), max_tokens - 1));
  }
  return value.get<TokenId>();
}

TokenizerParts::Token& claim(TokenId id, const std::string& name, TokenizerParts& parts) {
  if (id >= std::ssize(parts.tokens)) parts.tokens.resize(id + 1);
  if (!parts.tokens[id].bytes.empty())
    throw InputError(fmt::format("{} has the id {} of another token", shown(name), id));
  return parts.tokens[id];
}

/// Older files write a merge as "a b", newer ones as ["a", "b"].
bool add_merge(const Json& merge, Bpe& bpe) {
  if (merge.is_array()) return merge.size() == 2 && bpe.add_merge(merge[0], merge[1]);
  const auto text = merge.get<std::string>();
  const std::size_t space = text.find(' ');
  return space != std::string::npos && bpe.add_merge(text.substr(0, space), text.substr(space + 1));
}

void read_model(const Json& model, TokenizerParts& parts) {
  if (model.contains("type") && model["type"] != "BPE") refuse(model, "type");
  require_off(model, {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"});
  if (!member(model, "vocab").is_object() || !member(model, "merges").is_array()) {
    throw InputError("needs a vocab that is an object and merges that are a list");
  }

  Bpe::Vocabulary vocabulary(model["vocab"].size());
  for (const auto& [symbols, value] : model["vocab"].get_ref<const Json::object_t&>()) {
    const TokenId id = token_id(value);
    claim(id, symbols, parts).bytes = symbols_to_bytes(symbols);
    vocabulary.emplace(symbols, id);
  }
  parts.bpe = Bpe(std::move(vocabulary), model.value("ignore_merges", false));
  if (!parts.bpe.has_every_byte()) require_off(model, {"unk_token"});  // otherwise it is never used
  for (const Json& merge : model["merges"]) {
    if (!add_merge(merge, parts.bpe)) {
      throw InputError(fmt::format("the merge {} is not two tokens of the vocab that make a third", shown(merge)));
    }
  }
}

void read_normalizer(const Json& normalizer, TokenizerParts& parts) {
  for (const Json* step : steps_of(normalizer, "normalizers")) {
    if (step->at("type") != "NFC") refuse(*step, "type");
    parts.nfc = true;
  }
}

void read_pre_tokenizer(const Json& pre_tokenizer, bool is_qwen3_5, TokenizerParts& parts) {
  const std::vector<const Json*> steps = steps_of(pre_tokenizer, "pretokenizers");
  for (const Json* step : steps) {
    const Json& type = step->at("type");
    if (type == "Split") {
      if (step->at("behavior") != "Isolated") refuse(*step, "behavior");
      if (!step->at("pattern").contains("Regex")) refuse(*step, "pattern");
      require_off(*step, {"invert"});
      // transformers has saved Qwen2's pattern into many a Qwen3.5, and puts the right one back when it loads them.
      const auto pattern = step->at("pattern").at("Regex").get<std::string>();
      parts.splitter.add_pattern(is_qwen3_5 && pattern == qwen2_pattern ? qwen3_5_pattern : pattern);
    } else if (type == "Digits") {
      parts.splitter.add_digits(step->at("individual_digits").get<bool>());
    } else if (type == "ByteLevel") {
      if (step != steps.back()) throw InputError("a step after ByteLevel is not supported");
      require_off(*step, {"add_prefix_space"});
      if (step->value("use_regex", true)) parts.splitter.add_pattern(gpt2_pattern);
    } else {
      refuse(*step, "type");
    }
  }
  if (steps.empty() || steps.back()->at("type") != "ByteLevel") throw InputError("must end with a ByteLevel step");
}

void check_decoder(const Json& decoder) {
  const std::vector<const Json*> steps = steps_of(decoder, "decoders");
  for (const Json* step : steps) {
    if (step->at("type") != "ByteLevel") refuse(*step, "type");
  }
  if (steps.size() != 1) throw InputError("must be one ByteLevel step");
}

/// A ByteLevel step here only moves offsets. A template may put one token before the text.
void read_post_processor(const Json& post_processor, TokenizerParts& parts) {
  for (const Json* step : steps_of(post_processor, "processors")) {
    if (step->at("type") == "ByteLevel") continue;
    if (step->at("type") != "TemplateProcessing") refuse(*step, "type");
    const Json& single = step->at("single");
    if (single.size() == 1 && single.at(0).contains("Sequence")) continue;
    if (single.size() != 2 || !single.at(0).contains("SpecialToken") || !single.at(1).contains("Sequence")) {
      throw InputError("a TemplateProcessing that adds anything but one token before the text is not supported");
    }
    const Json& special = step->at("special_tokens").at(single[0]["SpecialToken"].at("id").get<std::string>());
    if (special.at("ids").size() != 1 || parts.bos) refuse(special, "ids");
    const TokenId bos = token_id(special["ids"].at(0));
    if (bos >= std::ssize(parts.tokens)) throw InputError(fmt::format("no token has the id {}", bos));
    parts.bos = bos;
  }
}

void add_token(const Json& token, TokenId id, TokenizerParts& parts) {
  const auto text = token.at("content").get<std::string>();
  if (text.empty() || text.size() > max_added_token_size) {
    throw InputError(fmt::format("the token with id {} must have 1 to {} bytes", id, max_added_token_size));
  }
  reading(shown(text), [&] { require_off(token, {"single_word", "lstrip", "rstrip"}); });
  const bool special = token.value("special", false);
  const bool normalized = token.value("normalized", !special);
  const std::string matched = normalized && parts.nfc ? to_nfc(text) : text;

  std::optional<TokenId> listed = parts.added_to_raw_text.find(text);
  if (!listed) listed = parts.added_to_normal_text.find(matched);
  const std::optional<TokenId> known = listed ? listed : parts.bpe.find(text);
  if (known && *known != id) throw InputError(fmt::format("{} has two ids, {} and {}", shown(text), *known, id));
  if (listed) return;  // both files have it, and tokenizer.json has spoken

  (known ? parts.tokens[id] : claim(id, text, parts)) = {text, special};
  (normalized ? parts.added_to_normal_text : parts.added_to_raw_text).add(matched, id);
}

void read_tokenizer_json(const Json& file, bool is_qwen3_5, TokenizerParts& parts) {
  reading("model", [&] { read_model(member(file, "model"), parts); });
  reading("normalizer", [&] { read_normalizer(member(file, "normalizer"), parts); });
  reading("pre_tokenizer", [&] { read_pre_tokenizer(member(file, "pre_tokenizer"), is_qwen3_5, parts); });
  reading("decoder", [&] { check_decoder(member(file, "decoder")); });
  reading("added_tokens", [&] {
    for (const Json& token : member(file, "added_tokens")) {
      add_token(token, token_id(token.at("id")), parts);
    }
  });
  reading("post_processor", [&] { read_post_processor(member(file, "post_processor"), parts); });
}

/// Qwen3.5 lists added tokens here that its tokenizer.json lacks.
void read_tokenizer_config(const Json& config, TokenizerParts& parts) {
  require_off(config, {"split_special_tokens"});
  reading("added_tokens_decoder", [&] {
    for (const auto& [key, token] : member(config, "added_tokens_decoder").items()) {
      std::uint64_t id = 0;
      const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
      const bool is_number = error == std::errc{} && end == key.data() + key.size();
      add_token(token, token_id(is_number ? Json(id) : Json(key)), parts);
    }
  });
  reading("eos_token", [&] {
    const Json& eos = member(config, "eos_token");
    if (!eos.is_null()) parts.eos = parts.find((eos.is_object() ? eos.at("content") : eos).get<std::string>());
  });
}

}  // namespace

std::optional<TokenId> TokenizerParts::find(std::string_view text) const {
  if (const auto token = added_to_raw_text.find(text)) return token;
  if (const auto token = added_to_normal_text.find(text)) return token;
  return bpe.find(bytes_to_symbols(text));
}

TokenizerParts read_tokenizer(const fs::path& folder) {
  TokenizerParts parts;
  const auto read_if_there = [](const fs::path& path) {
    return fs::exists(path) ? read_json(path, max_file_size) : Json();
  };
  const fs::path file = folder / "tokenizer.json";
  const fs::path config_file = folder / "tokenizer_config.json";
  const Json json = read_json(file, max_file_size);
  const Json config = read_if_there(config_file);
  const bool is_qwen3_5 = shown(member(read_if_there(folder / "config.json"), "model_type")).starts_with("\"qwen3_5") ||
                          shown(member(config, "tokenizer_class")).starts_with("\"Qwen3_5");
  reading(file.string(), [&] { read_tokenizer_json(json, is_qwen3_5, parts); });
  reading(config_file.string(), [&] { read_tokenizer_config(config, parts); });
  return parts;
}

}  // namespace serve::detail
