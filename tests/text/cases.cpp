#include "tests/text/cases.hpp"

#include <fstream>

#include <serve/core/error.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;
using detail::Json;

void check_each(const fs::path& path, const std::function<bool(const Json&)>& passes) {
  std::ifstream file(path);
  int count = 0;
  int failures = 0;
  for (std::string line; std::getline(file, line);) {
    ++count;
    if (!passes(Json::parse(line)) && ++failures <= 5) BOOST_ERROR(path << ':' << count << ": " << line.substr(0, 300));
  }
  BOOST_TEST(count > 0, path << " has cases");
  BOOST_TEST(failures == 0);
  BOOST_TEST_MESSAGE(path << ": " << failures << " of " << count << " cases differ");
}

}  // namespace

void check_tokenizer(const Tokenizer& tokenizer, const fs::path& cases) {
  check_each(cases, [&](const Json& expected) {
    const auto ids = expected["ids"].get<std::vector<TokenId>>();
    if (expected.contains("text")) return tokenizer.encode(expected["text"].get<std::string>()) == ids;
    return tokenizer.decode(ids) == expected["decoded"].get<std::string>() &&
           tokenizer.decode(ids, SpecialTokens::skip) == expected["skipping"].get<std::string>();
  });
}

void check_chat(const RenderChat& render, const fs::path& cases) {
  check_each(cases, [&](const Json& expected) {
    std::vector<ChatMessage> messages;
    for (const Json& message : expected["messages"]) {
      messages.push_back({message[0], message[1]});
      if (message.size() > 2) messages.back().reasoning = message[2].get<std::string>();
    }
    ChatOptions options{.add_generation_prompt = expected["add_generation_prompt"]};
    if (!expected["thinking"].is_null()) options.thinking = expected["thinking"].get<bool>();
    try {
      return expected["prompt"] == render(messages, options);
    } catch (const InputError&) {
      return expected["prompt"].is_null();
    }
  });
}

void check_chat(const ChatFormat& format, const fs::path& cases) {
  check_chat(std::bind_front(&ChatFormat::render, format), cases);
}

}  // namespace serve::test
