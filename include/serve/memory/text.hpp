#pragma once
// Tokens as the prefix tree keeps them: real ids, and made-up stretches that are never spelled out. Comparing, cutting
// or joining two texts takes time by their runs, so an agent's prompt of 100,000 made-up tokens costs a few dozen
// steps.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <serve/core/prompt.hpp>
#include <serve/policy/prefix.hpp>

namespace serve::detail {

class Text {
 public:
  Text() = default;
  /// Made-up tokens are below `vocabulary`.
  Text(const Prompt& prompt, int vocabulary) : vocabulary_(vocabulary) { append(prompt); }

  Tokens size() const { return runs_.empty() ? 0 : runs_.back().end; }

  void append(std::span<const TokenId> ids);
  void append(const Prompt& prompt);
  void append(const Text& other, Tokens from, Tokens to);
  void truncate(Tokens length);  ///< To a length above 0.
  Text slice(Tokens from, Tokens to) const;

  /// Fills `ids` with the tokens from position `from` on.
  void spell(Tokens from, std::span<TokenId> ids) const;
  /// For how many tokens, up to `most`, it goes on from `from` as `other` does from `other_from`.
  Tokens common_length(Tokens from, const Text& other, Tokens other_from, Tokens most) const;
  /// Of so many tokens' ids, however they are kept.
  std::uint64_t hash(Tokens from, Tokens count) const;
  /// Adds the keys of the whole pages from `from` to `to`, which follow the page `last`. Made-up tokens are
  /// named by their place in their stretch, and so not as the same ids would be if they were given as real ones.
  void add_keys(PageKey last, Tokens from, Tokens to, Tokens block_size, std::vector<PageKey>& keys) const;

 private:
  struct Run {
    Tokens end = 0;
    bool is_real = false;
    std::uint64_t seed = 0;
    Tokens shift = 0;  ///< Position p is token p + shift of the stream `seed`, or of `ids_`.
  };

  const Run* run_at(Tokens position) const;
  TokenId token(const Run& run, Tokens position) const;
  /// `first` is the new tokens' place in their stream.
  void add_run(bool is_real, std::uint64_t seed, Tokens first, Tokens length);

  std::vector<Run> runs_;
  std::vector<TokenId> ids_;
  int vocabulary_ = 1;
};

/// What a text's first page follows.
PageKey key_of_salt(std::string_view salt);

/// The keys of the whole pages among a text's first `tokens`.
std::vector<PageKey> page_keys(const Text& text, Tokens tokens, std::string_view salt, Tokens block_size);

}  // namespace serve::detail
