#include <fstream>
#include <future>
#include <set>

#include <serve/core/error.hpp>
#include <serve/core/random.hpp>
#include <serve/text/tokenizer.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"
#include "tests/text/cases.hpp"

namespace serve::test {
namespace {

using detail::Json;
using Ids = std::vector<TokenId>;

std::filesystem::path folder_of(const std::string& style) { return source_path("tests/data/tokenizers/" + style); }

Json file_of(const std::string& style) { return detail::read_json(folder_of(style) / "tokenizer.json", 1 << 20); }

Tokenizer load(const Json& file, const std::string& config = "{}") {
  const ScratchFolder folder;
  // Hundreds of these are written, and ScratchFolder::write waits for the disk each time.
  std::ofstream(folder.path() / "tokenizer.json") << file.dump();
  std::ofstream(folder.path() / "tokenizer_config.json") << config;
  return Tokenizer::load(folder.path());
}

std::string repeat(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) {
    repeated += text;
  }
  return repeated;
}

/// The tokens of single bytes.
Ids spell(const Tokenizer& tokenizer, std::string_view bytes) {
  Ids ids;
  for (const char& byte : bytes) {
    ids.push_back(tokenizer.find({&byte, 1}).value_or(-1));
  }
  return ids;
}

struct QwenStyle {
  const Tokenizer qwen = Tokenizer::load(folder_of("qwen-style"));
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tokenizer, QwenStyle)

BOOST_AUTO_TEST_CASE(agrees_with_the_tokenizers_library) {
  for (const char* style : {"qwen-style", "smollm-style", "llama3-style", "categories-style"}) {
    check_tokenizer(Tokenizer::load(folder_of(style)), folder_of(style) / "cases.jsonl");
  }
}

BOOST_AUTO_TEST_CASE(merges_may_be_strings_and_the_file_may_come_from_windows) {
  Json file = file_of("qwen-style");
  for (Json& merge : file["model"]["merges"]) {
    merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  }
  std::string utf16 = "\xff\xfe";
  for (const char letter : file.dump(1, ' ', true)) {
    utf16 += letter == '\n' ? std::string{'\r', 0, '\n', 0} : std::string{letter, 0};
  }
  const ScratchFolder folder;
  folder.write("tokenizer.json", utf16);
  check_tokenizer(Tokenizer::load(folder.path()), folder_of("qwen-style") / "cases.jsonl");
}

BOOST_AUTO_TEST_CASE(only_ignore_merges_takes_a_whole_word_from_the_vocabulary) {
  const Tokenizer llama = Tokenizer::load(folder_of("llama3-style"));
  BOOST_TEST(llama.encode(" whole") == Ids{llama.find(" whole").value_or(-1)});
  BOOST_TEST(qwen.find(" whole").has_value());
  BOOST_TEST(qwen.encode(" whole").size() > 1);
}

BOOST_AUTO_TEST_CASE(the_bos_is_reported_and_not_added) {
  const Tokenizer llama = Tokenizer::load(folder_of("llama3-style"));
  BOOST_TEST(llama.bytes(llama.bos().value_or(-1)) == "<|endoftext|>");
  BOOST_TEST(llama.encode("").empty());
  BOOST_TEST(!qwen.bos().has_value());
}

BOOST_AUTO_TEST_CASE(added_tokens_come_from_both_files) {
  const Tokenizer both = load(file_of("qwen-style"), R"({"eos_token": {"content": "<end>"}, "added_tokens_decoder": {
      "900": {"content": "<end>", "special": true}, "901": {"content": "ǹ", "normalized": true}}})");
  BOOST_TEST(both.size() == 902);
  BOOST_TEST(both.eos().value_or(-1) == 900);
  BOOST_TEST((both.encode("n\u0300<end><think>") == Ids{901, 900, qwen.find("<think>").value_or(-1)}));
  BOOST_TEST(both.decode(Ids{899, 900, 901, 248'319}) == "<end>ǹ");
  BOOST_TEST(both.decode(Ids{900, 901}, SpecialTokens::skip) == "ǹ");
  BOOST_TEST(!both.find("<end").has_value());
  BOOST_TEST(refuses([&] { both.decode(Ids{-1}); }, "negative"));
}

BOOST_AUTO_TEST_CASE(a_stream_holds_back_only_an_unfinished_character) {
  TextStream stream(qwen);
  std::vector<std::string> pieces;
  for (const TokenId token : spell(qwen, "a🚀\xe4\xbd!\x80\xf0\x9f")) {
    pieces.push_back(stream.push(token));
  }
  pieces.push_back(stream.finish());
  pieces.push_back(stream.finish());
  const std::vector<std::string> expected{"a", "", "", "", "🚀", "", "", "\ufffd!", "\ufffd", "", "", "\ufffd", ""};
  BOOST_TEST(pieces == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(random_tokens_stream_as_whole_characters_that_encode_back) {
  const Tokenizer lossless = Tokenizer::load(folder_of("llama3-style"));
  TextStream stream(lossless);
  Ids ids;
  std::string text;
  for (int i = 0; i < 20'000; ++i) {
    ids.push_back(static_cast<TokenId>(random_bits(1, i) % (lossless.size() + 5)));
    const std::string piece = stream.push(ids.back());
    BOOST_REQUIRE_NO_THROW(Json(piece).dump());  // which takes nothing but UTF-8
    text += piece;
  }
  text += stream.finish();
  BOOST_TEST((text == lossless.decode(ids)));
  BOOST_TEST((text == lossless.decode(lossless.encode(text))));
}

BOOST_AUTO_TEST_CASE(invalid_utf8_is_refused_with_its_place) {
  for (const char* bad : {"\x80", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe4\xbd", "\xff"}) {
    BOOST_TEST(refuses([&] { qwen.encode(std::string("é") + bad); }, "at offset 2"));
  }
}

// Work that grew with the square of the length would not end.
BOOST_AUTO_TEST_CASE(long_runs_come_back_whole) {
  for (const char* unit : {"a", " ", " \n", "7", "<|im_", "<think>"}) {
    const std::string text = repeat(unit, 300'000) + "x";
    BOOST_TEST((qwen.decode(qwen.encode(text)) == text), unit);
  }
  const std::string ordered = repeat("\u0323", 200'000) + repeat("\u0307", 200'000);
  BOOST_TEST((qwen.decode(qwen.encode(repeat("\u0307\u0323", 200'000))) == ordered));
}

BOOST_AUTO_TEST_CASE(threads_share_one_tokenizer) {
  const std::string text = repeat("Café 12 <think>你好\n", 5000);
  auto other = std::async(std::launch::async, [&] { return qwen.encode(text); });
  const Ids ids = qwen.encode(text);
  BOOST_TEST((other.get() == ids));
  BOOST_TEST((qwen.decode(ids) == text));
}

BOOST_AUTO_TEST_CASE(what_is_not_implemented_is_refused_by_name) {
  const std::string split = "/pre_tokenizer/pretokenizers/0";
  const std::tuple<std::string, Json, const char*> cases[] = {
      {"/model/type", "Unigram", R"(tokenizer.json: model: type "Unigram" is not supported)"},
      {"/model/byte_fallback", true, "byte_fallback true"},
      {"/model/dropout", 0.1, "dropout 0.1"},
      {"/model/end_of_word_suffix", "</w>", "end_of_word_suffix"},
      {"/model/vocab/a", 1 << 30, "is not a whole number from 0 to"},
      {"/model/vocab/extra", 5, "of another token"},
      {"/model/merges/0", "no such", R"(the merge "no such")"},
      {"/normalizer/type", "NFKC", R"(normalizer: type "NFKC")"},
      {"/pre_tokenizer", nullptr, "must end with a ByteLevel"},
      {"/pre_tokenizer/pretokenizers/1/add_prefix_space", true, "add_prefix_space"},
      {split + "/type", "Metaspace", R"(pre_tokenizer: type "Metaspace")"},
      {split + "/behavior", "Removed", R"(behavior "Removed")"},
      {split + "/pattern/Regex", R"(\p{Han}+)", R"('\p{Han}' in a pattern)"},
      {split + "/pattern/Regex", "[a-z&&[^b]]", "'&&' in a pattern"},
      {split + "/pattern/Regex", "a*", "can match empty text"},
      {split + "/pattern/Regex", "(a", "not valid"},
      {"/decoder/type", "WordPiece", R"(decoder: type "WordPiece")"},
      {"/post_processor", Json{{"type", "BertProcessing"}}, R"(post_processor: type "BertProcessing")"},
      {"/added_tokens/0/lstrip", true, R"("<|endoftext|>": lstrip true)"},
      {"/added_tokens/0/content", "", "must have 1 to 256 bytes"},
      {"/added_tokens/0/content", "a", "has two ids"},
  };
  const Json good = file_of("qwen-style");
  for (const auto& [place, value, message] : cases) {
    Json file = good;
    file[Json::json_pointer(place)] = value;
    BOOST_TEST(refuses([&] { load(file); }, message));
  }
  Json with_unknown = file_of("smollm-style");
  with_unknown["model"]["unk_token"] = "a";
  BOOST_TEST(refuses([&] { load(with_unknown); }, "unk_token"));
  BOOST_TEST(refuses([&] { load(good, R"({"added_tokens_decoder": {"x": {}}})"); }, "tokenizer_config.json: added"));
  BOOST_TEST(refuses([] { Tokenizer::load(ScratchFolder().path()); }, "tokenizer.json: No such file"));
}

BOOST_AUTO_TEST_CASE(a_value_of_the_wrong_type_anywhere_is_ignored_or_refused) {
  Json good = file_of("llama3-style");
  good["model"]["vocab"] = {{"a", 0}, {"aa", 1}};
  good["model"]["merges"] = Json::parse(R"([["a", "a"]])");
  good["added_tokens"] = Json::array({good["added_tokens"][0]});
  const Json leaves = good.flatten();
  std::set<std::string> places;
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer place(leaf.key()); !place.empty(); place.pop_back()) {
      places.insert(place.to_string());
    }
  }
  int refused = 0;
  for (const std::string& place : places) {
    for (const Json& value : Json::parse(R"([null, -1, "", [], {}, [[1], 2]])")) {
      Json file = good;
      file[Json::json_pointer(place)] = value;
      try {
        load(file).encode("aaa <|endoftext|>");
      } catch (const InputError& error) {
        BOOST_TEST(contains(error.what(), "tokenizer.json: "));
        ++refused;
      }
    }
  }
  BOOST_TEST(refused > 100);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
