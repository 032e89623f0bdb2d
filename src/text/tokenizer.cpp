// Encoding and decoding: byte-pair merges within a word, and the tokenizer around them.

#include <algorithm>
#include <array>
#include <queue>
#include <utility>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/support/words.hpp"
#include "src/text/tokenizer_parts.hpp"
#include "src/text/unicode.hpp"

namespace serve::detail {
namespace {

/// Bytes that are visible in Latin-1 keep their code point; the other 68 take U+0100 onwards.
constexpr auto symbol_of_byte = [] {
  std::array<char32_t, 256> symbols{};
  char32_t next_spare = 0x100;
  for (char32_t byte = 0; byte < symbols.size(); ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    symbols[byte] = visible ? byte : next_spare++;
  }
  return symbols;
}();

/// -1 for a character that is no symbol.
constexpr auto byte_of_symbol = [] {
  std::array<int, 0x100 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) {
    bytes[symbol_of_byte[byte]] = byte;
  }
  return bytes;
}();

}  // namespace

std::string bytes_to_symbols(std::string_view bytes) {
  std::string symbols;
  for (const unsigned char byte : bytes) {
    append_character(symbols, symbol_of_byte[byte]);
  }
  return symbols;
}

std::string symbols_to_bytes(std::string_view symbols) {
  std::string bytes;
  for (std::string_view rest = symbols; !rest.empty();) {
    const Utf8Step step = next_character(rest);
    if (step.code_point >= byte_of_symbol.size() || byte_of_symbol[step.code_point] < 0) return std::string(symbols);
    bytes += static_cast<char>(byte_of_symbol[step.code_point]);
    rest.remove_prefix(step.length);
  }
  return bytes;
}

namespace {

constexpr std::int32_t none = -1;

/// A token in a doubly linked list. A merge keeps the left one's place, so places stay in the order of the text.
struct Link {
  TokenId token;  ///< `none` once merged into its left neighbour.
  std::int32_t previous;
  std::int32_t next;
};

/// A merge's rank and the place of its left part. The smallest goes first: the earliest merge, leftmost on a tie.
using Candidate = std::pair<std::int32_t, std::int32_t>;

std::uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, bool ignore_merges)
    : vocabulary_(std::move(vocabulary)), ignore_merges_(ignore_merges) {
  merges_.reserve(vocabulary_.size());
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = find(bytes_to_symbols(std::string(1, static_cast<char>(byte))));
  }
}

bool Bpe::add_merge(const std::string& left, const std::string& right) {
  const std::optional<TokenId> left_token = find(left);
  const std::optional<TokenId> right_token = find(right);
  const std::optional<TokenId> result = find(left + right);
  if (!left_token || !right_token || !result) return false;
  merges_[pair_key(*left_token, *right_token)] = {next_rank_++, *result};
  return true;
}

std::optional<TokenId> Bpe::find(const std::string& symbols) const {
  const auto found = vocabulary_.find(symbols);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

bool Bpe::has_every_byte() const { return std::ranges::all_of(byte_tokens_, &std::optional<TokenId>::has_value); }

const Bpe::Merge* Bpe::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& tokens) const {
  if (const auto whole = ignore_merges_ ? find(bytes_to_symbols(word)) : std::nullopt) return tokens.push_back(*whole);

  std::vector<Link> links;
  links.reserve(word.size());
  for (const unsigned char byte : word) {
    const auto place = static_cast<std::int32_t>(links.size());
    if (const std::optional<TokenId> token = byte_tokens_[byte]) links.push_back({*token, place - 1, place + 1});
  }
  if (links.empty()) return;
  links.back().next = none;

  const auto merge_at = [&](std::int32_t place) -> const Merge* {
    if (place == none || links[place].token == none || links[place].next == none) return nullptr;
    return find_merge(links[place].token, links[links[place].next].token);
  };
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::int32_t place) {
    if (const Merge* merge = merge_at(place)) candidates.emplace(merge->rank, place);
  };
  for (std::int32_t place = 0; place < std::ssize(links); ++place) {
    consider(place);
  }

  while (!candidates.empty()) {
    const auto [rank, place] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(place);
    if (merge == nullptr || merge->rank != rank) continue;  // one of its parts has gone into another merge
    Link& left = links[place];
    Link& right = links[left.next];
    left.token = merge->result;
    left.next = right.next;
    right.token = none;
    if (left.next != none) links[left.next].previous = place;
    consider(left.previous);
    consider(place);
  }

  for (const Link& link : links) {
    if (link.token != none) tokens.push_back(link.token);
  }
}

}  // namespace serve::detail

namespace serve {

Tokenizer::Tokenizer(std::shared_ptr<const detail::TokenizerParts> parts) : parts_(std::move(parts)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  return Tokenizer(std::make_shared<const detail::TokenizerParts>(detail::read_tokenizer(folder)));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  if (std::ssize(text) > max_text_size) {
    throw InputError(fmt::format("the text is longer than the limit of {}", detail::format_size(max_text_size)));
  }
  detail::require_utf8(text);

  std::vector<TokenId> tokens;
  const auto encode_word = [&](std::string_view word) { parts_->bpe.encode(word, tokens); };
  const auto encode_words = [&](std::string_view words) { parts_->splitter.split(words, encode_word); };
  parts_->added_to_raw_text.cut(text, tokens, [&](std::string_view raw) {
    parts_->added_to_normal_text.cut(parts_->nfc ? detail::to_nfc(raw) : raw, tokens, encode_words);
  });
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, SpecialTokens special) const {
  TextStream stream(*this, special);
  std::string text;
  for (const TokenId token : tokens) {
    text += stream.push(token);
  }
  return text + stream.finish();
}

TokenId Tokenizer::size() const { return static_cast<TokenId>(parts_->tokens.size()); }

std::optional<TokenId> Tokenizer::find(std::string_view text) const { return parts_->find(text); }

std::string_view Tokenizer::bytes(TokenId token) const {
  if (token < 0) throw InputError(fmt::format("the token id {} is negative", token));
  return token < size() ? parts_->tokens[token].bytes : std::string_view();
}

bool Tokenizer::is_special(TokenId token) const {
  return token >= 0 && token < size() && parts_->tokens[token].special;
}

std::optional<TokenId> Tokenizer::bos() const { return parts_->bos; }

std::optional<TokenId> Tokenizer::eos() const { return parts_->eos; }

TextStream::TextStream(Tokenizer tokenizer, SpecialTokens special)
    : tokenizer_(std::move(tokenizer)), special_(special) {}

std::string TextStream::push(TokenId token) {
  if (special_ == SpecialTokens::skip && tokenizer_.is_special(token)) return "";
  held_ += tokenizer_.bytes(token);
  return detail::take_characters(held_);
}

std::string TextStream::finish() {
  return std::exchange(held_, "").empty() ? "" : std::string(detail::replacement_character);
}

}  // namespace serve
