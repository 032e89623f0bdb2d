#include "tests/support/support.hpp"

#include <cstdlib>
#include <iostream>

#include <serve/core/error.hpp>

#include "src/support/files.hpp"

namespace serve::test {
namespace {

constexpr int skipped_status = 77;  // SKIP_RETURN_CODE in tests/CMakeLists.txt
bool anything_skipped = false;

}  // namespace

std::filesystem::path source_path(std::string_view relative) {
  const char* elsewhere = std::getenv("SERVE_SOURCE_DIR");  // Set where the tests were carried to another machine.
  return std::filesystem::path(elsewhere != nullptr ? elsewhere : SERVE_SOURCE_DIR) / relative;
}

std::optional<std::filesystem::path> external_data(std::string_view relative) {
  const char* root = std::getenv("SERVE_TEST_DATA");
  if (root == nullptr) return std::nullopt;
  std::filesystem::path path = std::filesystem::path(root) / relative;
  if (!std::filesystem::exists(path)) return std::nullopt;
  return path;
}

void skip(std::string_view reason) {
  std::cerr << "skipped: " << reason << '\n';
  anything_skipped = true;
}

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "serve-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot make a scratch folder at " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::write(std::string_view name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  detail::write_file(file, content);
  return file;
}

boost::test_tools::predicate_result contains(std::string_view text, std::string_view part) {
  boost::test_tools::predicate_result result(text.find(part) != std::string_view::npos);
  result.message() << "expected \"" << part << "\" in \"" << text << '"';
  return result;
}

boost::test_tools::predicate_result refuses(const std::function<void()>& action, std::string_view part) {
  try {
    action();
  } catch (const InputError& error) {
    return contains(error.what(), part);
  }
  boost::test_tools::predicate_result result(false);
  result.message() << "expected an InputError with \"" << part << "\", but nothing was thrown";
  return result;
}

}  // namespace serve::test

int main(int argc, char** argv) {
  setenv("SERVE_WEIGHT_CACHE_SIZE", "off", 1);  // Its own tests turn it on, in a scratch folder.
  const int status = boost::unit_test::unit_test_main([] { return true; }, argc, argv);
  return status == 0 && serve::test::anything_skipped ? serve::test::skipped_status : status;
}
