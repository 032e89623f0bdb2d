#include "tools/study/table/any_result.hpp"

#include <fmt/format.h>

#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tools/study/run/run_file.hpp"

namespace serve::detail::studies {
namespace {

/// The values at the top level of `text`, each as strict JSON. Python writes `Infinity` and `NaN`, which JSON lacks.
std::vector<std::string> strict_documents(std::string_view text) {
  std::vector<std::string> documents(1);
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    std::string& document = documents.back();
    if (!in_string && (rest.starts_with("Infinity") || rest.starts_with("NaN"))) {
      document += rest.starts_with("NaN") ? "null" : "\"inf\"";
      at += rest.starts_with("NaN") ? 2 : 7;
      continue;
    }
    document += rest.front();
    if (in_string && rest.size() > 1 && rest.front() == '\\') document += text[++at];
    if (rest.front() == '"') in_string = !in_string;
    if (!in_string && rest.front() == '{') ++depth;
    if (!in_string && rest.front() == '}' && --depth == 0) documents.emplace_back();
  }
  if (documents.size() > 1 && trim(documents.back()).empty()) documents.pop_back();
  return documents;
}

Record client_record(const Json& result) {
  Record record{{"caveats", std::string("measured by a client")}};
  for (const auto& [key, value] : result.items()) {
    if (value.is_number()) record.emplace_back(column_name(key), value.get<double>());
    if (value.is_string()) record.emplace_back(column_name(key), value_from(value.get<std::string>()));
  }
  return record;
}

}  // namespace

void add_results(const std::filesystem::path& file, Table& table) {
  const std::vector<std::string> documents = strict_documents(read_text(file, max_run_size));
  for (std::size_t i = 0; i < documents.size(); ++i) {
    const std::string name = documents.size() > 1 ? fmt::format("{} #{}", file.string(), i + 1) : file.string();
    const Json result = parse_json(documents[i], name);
    if (!result.is_object() || !(result.contains("provenance") || result.contains("output_throughput"))) {
      throw InputError(name + ": not a result of servelab or of `vllm bench serve`");
    }
    Record record;
    if (result.contains("provenance")) {
      require_known_version(result, name);
      record = parse_run(documents[i], name);
    }
    if (!result.contains("kind")) std::ranges::copy(client_record(result), std::back_inserter(record));
    table.set(table.add_row(record), "file", name);
  }
}

}  // namespace serve::detail::studies
