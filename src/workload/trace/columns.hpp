#pragma once
// What the name of a column or a JSON key means, in every format.

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace serve::detail::traces {

enum class TraceFormat { native, azure, burstgpt, bailian, sharegpt, vidur };

enum class Meaning {
  time,
  input_length,
  output_length,
  hash_ids,
  block_hash_ids,  ///< Vidur's, which go on through the output.
  hash_block_size,
  input_token_ids,
  output_token_ids,
  priority,
  tenant,
  max_tokens,
  length_hint,
  slo_ttft,
  slo_tpot,
  slo_e2el,
  conversation,
  turn,
  after,
  delay,
  cache_salt,
  format_version,
  chat_id,
  parent_chat_id,
  messages,
  total_length,  ///< BurstGPT and Vidur have it. It would tell every policy the true length of the output.
  attribute,
};

/// For each of our names that a file does not use, its own.
using ColumnNames = std::map<std::string, std::string>;

struct Column {
  /// Letter case, spaces and punctuation do not matter, and a time may name its unit: `timestamp (s)`, `delay_ms`.
  explicit Column(std::string_view written, const ColumnNames& own_names = {});

  std::string name;        ///< As written.
  std::string plain_name;  ///< Its plain_words.
  Meaning meaning = Meaning::attribute;
  std::optional<TraceFormat> format;       ///< The format that this name gives away.
  std::optional<double> units_per_second;  ///< If the name settles it.
  bool counts_seconds = false;             ///< By custom, where nothing settles it.
  bool is_hindsight = false;               ///< As an attribute, it tells how the request or its job went on.

  bool is_length() const { return meaning == Meaning::input_length || meaning == Meaning::output_length; }
  bool is_list_of_ids() const {
    return meaning == Meaning::hash_ids || meaning == Meaning::block_hash_ids || meaning == Meaning::input_token_ids ||
           meaning == Meaning::output_token_ids;
  }
  bool holds_text() const {
    return meaning == Meaning::attribute || meaning == Meaning::tenant || meaning == Meaning::conversation ||
           meaning == Meaning::cache_salt;
  }
  /// Whether one row cannot have both.
  bool repeats(const Column& other) const {
    return meaning == other.meaning && (meaning != Meaning::attribute || (name == other.name && !name.empty()));
  }
};

/// In lower case, with `_` between words and no other punctuation.
std::string plain_words(std::string_view written);

/// 1000 for "ms", and so on, from nanoseconds to seconds.
std::optional<double> parse_time_unit(std::string_view word);

}  // namespace serve::detail::traces
