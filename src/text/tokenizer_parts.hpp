#pragma once
// A tokenizer's tables, and reading them from a checkpoint.

#include <array>
#include <bitset>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <serve/core/types.hpp>

struct pcre2_real_code_8;

namespace serve::detail {

/// Pre-tokenization: cutting text into the words within which BPE merges. Each pattern cuts the pieces that the one
/// before it left. Its matches, and the text between them, are all kept.
class Splitter {
 public:
  /// `pattern` is in Oniguruma's syntax, as tokenizer.json has it. Throws InputError if it is malformed or uses
  /// something that may mean another thing in PCRE2.
  void add_pattern(std::string_view pattern);

  /// Cuts out each numeric character, or each run of them.
  void add_digits(bool individually);

  /// Calls `take` with each word in order. `text` must be valid UTF-8.
  void split(std::string_view text, const std::function<void(std::string_view)>& take) const;

 private:
  std::vector<std::shared_ptr<pcre2_real_code_8>> patterns_;
};

/// GPT-2's spelling of bytes as printable characters, in which tokenizer.json writes its vocabulary: "Ġthe" is " the".
std::string bytes_to_symbols(std::string_view bytes);

/// `symbols` is valid UTF-8. If any of its characters stands for no byte, it is returned as it is.
std::string symbols_to_bytes(std::string_view symbols);

/// Byte-pair encoding (Sennrich, Haddow and Birch, 2016) of one word. Tokens are named as in tokenizer.json, in byte
/// symbols. An id cannot be worked out from a merge's rank.
class Bpe {
 public:
  using Vocabulary = std::unordered_map<std::string, TokenId>;

  Bpe() = default;

  /// With `ignore_merges`, a word that is itself a token is that token, whatever the merges would make of it.
  Bpe(Vocabulary vocabulary, bool ignore_merges);

  /// Merges added earlier are applied first. False if either part, or the two joined, is not a token.
  bool add_merge(const std::string& left, const std::string& right);

  std::optional<TokenId> find(const std::string& symbols) const;

  bool has_every_byte() const;

  /// Appends the word's tokens, in O(n log n). Bytes with no token are dropped first, as `tokenizers` does.
  void encode(std::string_view word, std::vector<TokenId>& tokens) const;

 private:
  struct Merge {
    std::int32_t rank;
    TokenId result;
  };

  const Merge* find_merge(TokenId left, TokenId right) const;

  Vocabulary vocabulary_;
  bool ignore_merges_ = false;
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  std::unordered_map<std::uint64_t, Merge> merges_;  ///< By the ids of the two parts.
  std::int32_t next_rank_ = 0;
};

/// Tokens such as `<|im_end|>`, which are cut out of the text before anything else is done to it.
class AddedTokens {
 public:
  /// `text` is not empty.
  void add(std::string_view text, TokenId token);

  std::optional<TokenId> find(std::string_view text) const;

  /// Appends each added token in `text` (the leftmost, and there the longest) to `tokens`, and calls `between`, in
  /// order, with each stretch of other text.
  void cut(std::string_view text, std::vector<TokenId>& tokens,
           const std::function<void(std::string_view)>& between) const;

 private:
  struct Match {
    TokenId token = 0;
    std::size_t length = 0;  ///< 0 if no token begins here.
  };

  Match longest_prefix(std::string_view text) const;

  // A trie whose root is node 0.
  std::unordered_map<std::size_t, std::size_t> children_;  ///< By parent * 256 + byte.
  std::vector<std::optional<TokenId>> token_at_{std::nullopt};
  std::bitset<256> first_bytes_;  ///< Spares most of a text the look-up.
};

struct TokenizerParts {
  struct Token {
    std::string bytes;  ///< Empty if no token has this id.
    bool special = false;
  };

  // The steps of encoding, in their order.
  AddedTokens added_to_raw_text;
  bool nfc = false;
  AddedTokens added_to_normal_text;
  Splitter splitter;
  Bpe bpe;

  std::vector<Token> tokens;  ///< By id.
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;

  std::optional<TokenId> find(std::string_view text) const;
};

TokenizerParts read_tokenizer(const std::filesystem::path& folder);

}  // namespace serve::detail
