#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <utility>

#include "src/support/words.hpp"
#include "src/workload/trace/sheet.hpp"

namespace serve::detail::traces {
namespace {

struct KnownName {
  std::string_view letters;
  Meaning meaning;
  std::optional<TraceFormat> format;
  std::optional<double> units_per_second;
};

constexpr auto known_names = std::to_array<KnownName>({
    {"timestamp", Meaning::time},
    {"arrivedat", Meaning::time},
    {"arrivaltimens", Meaning::time, {}, 1e9},
    {"inputlength", Meaning::input_length},
    {"outputlength", Meaning::output_length},
    {"inputtoks", Meaning::input_length},
    {"outputtoks", Meaning::output_length},
    {"contexttokens", Meaning::input_length, TraceFormat::azure},
    {"generatedtokens", Meaning::output_length, TraceFormat::azure},
    {"requesttokens", Meaning::input_length, TraceFormat::burstgpt},
    {"responsetokens", Meaning::output_length, TraceFormat::burstgpt},
    {"numprefilltokens", Meaning::input_length, TraceFormat::vidur},
    {"numdecodetokens", Meaning::output_length, TraceFormat::vidur},
    {"totaltokens", Meaning::total_length},
    {"numtotaltokens", Meaning::total_length},
    {"hashids", Meaning::hash_ids},
    {"hashblocksize", Meaning::hash_block_size},
    {"blockhashids", Meaning::block_hash_ids},
    {"blocksize", Meaning::hash_block_size},
    {"inputtokids", Meaning::input_token_ids},
    {"outputtokids", Meaning::output_token_ids},
    {"priority", Meaning::priority},
    {"tenant", Meaning::tenant},
    {"maxtokens", Meaning::max_tokens},
    {"lengthhint", Meaning::length_hint},
    {"slottft", Meaning::slo_ttft},
    {"slotpot", Meaning::slo_tpot},
    {"sloe2el", Meaning::slo_e2el},
    {"conversation", Meaning::conversation},
    {"sessionid", Meaning::conversation},
    {"turn", Meaning::turn},
    {"after", Meaning::after},
    {"delay", Meaning::delay},
    {"cachesalt", Meaning::cache_salt},
    {"formatversion", Meaning::format_version},
    {"chatid", Meaning::chat_id},
    {"parentchatid", Meaning::parent_chat_id, TraceFormat::bailian},
    {"conversations", Meaning::messages, TraceFormat::sharegpt},
    {"messages", Meaning::messages, TraceFormat::sharegpt},
});

const KnownName* find_known(std::string name) {
  std::erase(name, '_');
  const auto* known = std::ranges::find(known_names, name, &KnownName::letters);
  return known == known_names.end() ? nullptr : known;
}

bool is_a_count(Meaning meaning) {
  constexpr std::array counts{Meaning::input_length, Meaning::output_length, Meaning::max_tokens, Meaning::length_hint};
  return std::ranges::count(counts, meaning) > 0;
}

bool is_a_time(Meaning meaning) {
  constexpr std::array times{Meaning::time, Meaning::delay, Meaning::slo_ttft, Meaning::slo_tpot, Meaning::slo_e2el};
  return std::ranges::count(times, meaning) > 0;
}

/// What a log knows only once a request is over: how long it took, how much it generated, and what came after.
bool names_hindsight(const std::string& plain_name) {
  static const std::set<std::string> outcomes{
      "elapsed", "latency",  "duration", "e2e",    "e2el",       "ttft",     "tpot",      "itl",    "tbt", "end",
      "finish",  "finished", "total",    "output", "completion", "response", "generated", "decode", "pd",  "next"};
  static const std::set<std::string> foreseen{"expected", "predicted", "estimated", "estimate", "hint",
                                              "max",      "limit",     "slo",       "target",   "deadline"};
  const std::vector<std::string> words = split(plain_name, '_');
  const auto has_one_of = [&](const std::set<std::string>& set) {
    return std::ranges::any_of(words, [&](const std::string& word) { return set.contains(word); });
  };
  return plain_name == "tool_seconds" || (has_one_of(outcomes) && !has_one_of(foreseen));
}

}  // namespace

std::string plain_words(std::string_view written) {
  std::string name;
  for (const unsigned char letter : lower_case(written)) {
    if (std::isalnum(letter) != 0 || letter >= 0x80) {
      name += static_cast<char>(letter);
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name;
}

Column::Column(std::string_view written, const ColumnNames& own_names)
    : name(written), plain_name(plain_words(written)), is_hindsight(names_hindsight(plain_name)) {
  const KnownName* known = find_known(plain_name);
  if (const std::size_t gap = plain_name.rfind('_'); known == nullptr && gap != std::string::npos) {
    const KnownName* stem = find_known(plain_name.substr(0, gap));
    const std::string last_word = plain_name.substr(gap + 1);
    if (stem != nullptr && is_a_time(stem->meaning)) {
      units_per_second = parse_time_unit(last_word);
      if (units_per_second || last_word == "utc") known = stem;
    } else if (stem != nullptr && is_a_count(stem->meaning) && last_word == "tokens") {
      known = stem;
    }
  }
  if (known != nullptr) {
    meaning = known->meaning;
    format = known->format;
    counts_seconds = known->letters == "arrivedat";
    if (!units_per_second) units_per_second = known->units_per_second;
  }
  for (const auto& [ours, theirs] : own_names) {
    const Column target(ours);
    if (plain_words(theirs) == plain_name) {
      meaning = target.meaning;
      format = target.format;
      counts_seconds = target.counts_seconds;
      units_per_second = target.units_per_second;
      if (!units_per_second) units_per_second = parse_time_unit(plain_name.substr(plain_name.rfind('_') + 1));
      return;
    }
    if (target.meaning == meaning) {  // The user has given its job to another.
      meaning = Meaning::attribute;
      format.reset();
      is_hindsight = is_hindsight || target.meaning == Meaning::output_length;
    }
  }
}

std::optional<double> parse_time_unit(std::string_view word) {
  constexpr auto units = std::to_array<std::pair<std::string_view, double>>({{"s", 1},
                                                                             {"sec", 1},
                                                                             {"secs", 1},
                                                                             {"seconds", 1},
                                                                             {"ms", 1e3},
                                                                             {"milliseconds", 1e3},
                                                                             {"us", 1e6},
                                                                             {"µs", 1e6},
                                                                             {"microseconds", 1e6},
                                                                             {"ns", 1e9},
                                                                             {"nanoseconds", 1e9}});
  const std::string name = plain_words(word);
  for (const auto& [unit, per_second] : units) {
    if (unit == name) return per_second;
  }
  return std::nullopt;
}

}  // namespace serve::detail::traces
