// `servelab tokenize`, and with it the reader of `--input` that `score` shares.
#include "src/support/files.hpp"
#include "tests/cli/helpers.hpp"

namespace serve::test {

BOOST_FIXTURE_TEST_SUITE(tokenize, ScratchFolder)

ProgramRun run_tokenize(const std::string& file) {
  return run_servelab({"tokenize", "--model", tiny_folder(), "--input", file});
}

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xff\xfe";
  for (const char letter : ascii) {
    bytes += {letter, '\0'};
  }
  return bytes;
}

BOOST_AUTO_TEST_CASE(the_ids_are_those_of_the_tokenizers_library) {
  // The last has a token for the start of a text, which is not added.
  for (const char* name : {"qwen-style", "smollm-style", "llama3-style"}) {
    const std::filesystem::path folder = source_path("tests/data/tokenizers") / name;
    check_tokenize(folder, folder / "cases.jsonl");
  }
}

BOOST_AUTO_TEST_CASE(a_file_may_be_saved_in_any_usual_way) {
  const std::string first = R"({"text":"Once upon a time,"})";
  const std::string second = R"({"text":""})";
  const Words files = {
      first + "\n" + second,
      first + "\r\n" + second + "\r\n",
      first + "\r" + second + "\r",
      "\xef\xbb\xbf" + first + "\n" + second + "\n",
      utf16(first + "\r\n" + second + "\r\n"),
      "\n \t" + first + " \n\n" + R"({"id": 7, "Text": ""})" + "\n\n",
      "[\n  " + first + ",\n  {\n    \"text\": \"\"\n  }\n]\n",
      "```json\n// two texts\n" + first + "\n\xef\xbb\xbf" + second + "\n```\n",
  };
  for (const std::string& content : files) {
    const ProgramRun run = run_tokenize(write("texts.jsonl", content));
    BOOST_TEST(succeeded(run));
    BOOST_TEST(run.output == "{\"ids\":[480,479,259,477,11]}\n{\"ids\":[]}\n");
  }
}

BOOST_AUTO_TEST_CASE(utf16_in_either_order_of_bytes) {
  using namespace std::string_literals;
  const auto read = [&](const std::string& bytes) { return detail::read_text(write("text", bytes), 100); };
  BOOST_TEST(read("\xff\xfe\xe9\x00\x71\x67\x3d\xd8\x42\xde"s) == "é東🙂");
  BOOST_TEST(read("\xfe\xff\x00\xe9\x67\x71\xd8\x3d\xde\x42"s) == "é東🙂");
  for (const std::string& rest : {"\x3d\xd8"s, "\x42\xde\x3d\xd8"s, "\x3d\xd8\xe9\x00"s, "\xe9"s}) {
    BOOST_TEST(refuses([&] { read("\xff\xfe" + rest); }, "broken UTF-16"));
  }
}

BOOST_AUTO_TEST_CASE(an_empty_file_gives_a_warning_and_no_lines) {
  const ProgramRun run = run_tokenize(write("texts.jsonl", "\n"));
  BOOST_TEST(succeeded(run));
  BOOST_TEST(run.output.empty());
  BOOST_TEST(contains(run.errors, "texts.jsonl is empty"));
}

BOOST_AUTO_TEST_CASE(a_bad_line_is_named_and_leaves_no_output) {
  const auto third = [&](const std::string& line) {
    return run_tokenize(write("texts.jsonl", "{\"text\":\"a\"}\r\n\r\n" + line));
  };
  BOOST_TEST(refused(third(R"({"text":"cut sho)"), "texts.jsonl:3: not valid JSON: a quote or a bracket"));
  BOOST_TEST(refused(third("{\"text\":\"caf\xe9\"}"), "texts.jsonl:3: not valid JSON"));
  BOOST_TEST(refused(third(R"({"text":7})"), R"(texts.jsonl:3: expected "text" with a string)"));
  BOOST_TEST(refused(third("plain text"), R"(texts.jsonl:3: expected a JSON object, found "plain text")"));
  BOOST_TEST(refused(third(R"([{"text":"b"},)"), "texts.jsonl:3: this array is never closed"));
  BOOST_TEST(refused(third("{\n\"text\": b}"), "texts.jsonl:4: not valid JSON"));
  BOOST_TEST(refused(third("{\"text\":" + std::string(100'000, '[')), "this object nests deeper than 64"));
}

BOOST_AUTO_TEST_CASE(a_wrong_path_is_found_before_the_model_is_fetched) {
  const RunOptions offline{.environment = {{"HF_HUB_CACHE", path()}, {"HF_HUB_OFFLINE", "1"}}};
  for (const char* command : {"tokenize", "score"}) {
    const Words start = {command, "--model", "org/absent"};
    BOOST_TEST(refused(run_servelab(start, offline), "--input is required"));
    BOOST_TEST(refused(run_servelab(joined(start, {"--input", path() / "no.jsonl"}), offline), "no.jsonl: No such"));
    BOOST_TEST(refused(run_servelab(joined(start, {"--input", path()}), offline), "Is a directory"));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
