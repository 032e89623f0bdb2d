// libFuzzer's way in. SERVE_FUZZ_PARSER names the parser, and SERVE_FUZZ_SCRATCH an empty folder for its files.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "tests/fuzz/parsers.hpp"

namespace {

std::string setting(const std::string& variable) {
  const char* value = std::getenv(variable.c_str());
  if (value == nullptr) throw std::invalid_argument(variable + " is not set; `./dev fuzz` sets it");
  return value;
}

serve::test::FuzzedParser parser_called(const std::string& name) {
  const auto parsers = serve::test::fuzzed_parsers();
  const auto found = std::ranges::find(parsers, name, &serve::test::FuzzedParser::name);
  if (found == parsers.end()) throw std::invalid_argument("no parser is called " + name);
  return *found;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  static const serve::test::FuzzedParser parser = parser_called(setting("SERVE_FUZZ_PARSER"));
  static const std::filesystem::path scratch = setting("SERVE_FUZZ_SCRATCH");
  parser.accepts({reinterpret_cast<const char*>(bytes), size}, scratch);
  return 0;
}
