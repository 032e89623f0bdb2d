#include "tools/study/run/run_file.hpp"

#include <map>

#include <fmt/format.h>

#include <serve/backend/backends.hpp>

#include "src/support/files.hpp"
#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"
#include "tools/eval/eval.hpp"
#include "tools/run/bench.hpp"
#include "tools/run/makers.hpp"
#include "tools/study/plan/setting.hpp"

namespace serve::detail::studies {
namespace {

using RunJson = nlohmann::ordered_json;

Value value_in(const RunJson& json) {
  if (json.is_number()) return json.get<double>();
  if (json.is_boolean()) return json.get<bool>();
  return json.is_string() ? Value(json.get<std::string>()) : Value{};
}

/// Arrays are left out: they are details. Keys that would share a column, as the tenants Alice and alice, keep their
/// spelling.
void flatten(const RunJson& object, const std::string& prefix, Record& record) {
  std::map<std::string, int> uses;
  for (const auto& [key, value] : object.items()) {
    ++uses[column_name(key)];
  }
  for (const auto& [key, value] : object.items()) {
    const std::string column = prefix + (uses[column_name(key)] > 1 ? key : column_name(key));
    if (value.is_object()) flatten(value, column + ".", record);
    if (value.is_primitive()) record.emplace_back(column, value_in(value));
  }
}

std::string joined_texts(const RunJson& texts, const char* separator) {
  std::string joined;
  for (const RunJson& text : texts) {
    joined += (joined.empty() ? "" : separator) + text.get<std::string>();
  }
  return joined;
}

Record quality_record(RunJson json) {
  const RunJson provenance = std::move(json.at("provenance"));
  for (const char* key : {"provenance", "baseline", "format_version", "kind", "date"}) {
    json.erase(key);
  }
  const RunJson& backend = provenance.at("backend");
  json["backend"] = backend.at("name");
  json["activations"] = backend.at("activations");
  json["caveats"] =
      fmt::format("quality measured on {}{}", backend.at("name").get<std::string>(),
                  provenance.at("model").at("synthetic_weights").get<bool>() ? " with synthetic weights" : "");
  Record record;
  flatten(json, quality_prefix, record);
  return record;
}

Record record_of(RunJson json) {
  if (json.contains("kind")) return quality_record(std::move(json));
  const RunJson provenance = std::move(json.at("provenance"));
  const RunJson& settings = provenance.at("settings");
  for (const char* key :
       {"provenance", "format_version", "date", "model_id", "request_rate", "burstiness", "job_details"}) {
    json.erase(key);
  }
  json["has_turns"] = json.value("jobs", json.at("num_prompts")) != json.at("num_prompts");
  // The result's own count includes injections and later turns, and would hide the setting.
  if (settings.contains("num-prompts")) json.erase("num_prompts");
  Record record;
  flatten(json, "", record);
  for (const RunJson* texts : {&settings, &provenance.at("parameters")}) {
    for (const auto& [key, value] : texts->items()) {
      record.emplace_back(column_name(key), value_from(joined_texts(value, " ")));
    }
  }
  flatten(provenance.at("model"), "model.", record);
  const std::filesystem::path model = provenance.at("model").at("name").get<std::string>();
  record.emplace_back("model.short_name", (model.has_filename() ? model : model.parent_path()).filename().string());
  for (const std::string key : {"hardware", "runtime"}) {
    const RunJson::json_pointer place("/profile/values/" + key);
    if (provenance.contains(place)) record.emplace_back("profile." + key, value_in(provenance.at(place)));
  }
  flatten(provenance.at("limits"), "limits.", record);
  record.emplace_back("simulated", value_in(provenance.at("simulated")));
  std::string caveats = joined_texts(provenance.at("caveats"), "; ");
  if (!provenance.at("simulated").get<bool>()) {
    const RunJson& backend = provenance.at("backend");
    const std::string hardware = backend_traits(backend.at("name").get<std::string>()).on_gpu
                                     ? backend.at("device").get<std::string>()
                                     : fmt::format("{}, {} threads", provenance.at("processor").get<std::string>(),
                                                   backend.at("threads").get<int>());
    caveats = fmt::format("measured on {}{}{}", hardware, caveats.empty() ? "" : "; ", caveats);
  }
  record.emplace_back("caveats", caveats);
  if (provenance.contains("accuracy")) flatten(provenance.at("accuracy"), "accuracy.", record);

  // A figure shows the notes too, and has no use for the folder that a trace was in.
  std::string notes =
      joined_texts(json.value("notes", RunJson::array()), std::string{' ', note_separator, ' '}.c_str());
  const std::filesystem::path trace = settings.value("trace", "");
  if (trace.has_parent_path()) notes = replace_all(notes, trace.string(), trace.filename().string());
  record.emplace_back("notes", value_from(notes));
  return record;
}

/// From an object of arrays, each a column.
void add_columns(const RunJson& arrays, const Record& shared, Table& table) {
  for (std::size_t i = 0; !arrays.empty() && i < arrays.front().size(); ++i) {
    const std::size_t row = table.add_row(shared);
    for (const auto& [key, values] : arrays.items()) {
      table.set(row, key, value_in(values.at(i)));
    }
  }
}

/// Attributes have a prefix, since a trace may name a column as the table or the run does.
Record request_record(const RunJson& json, std::size_t i) {
  Record record{{"request", static_cast<double>(i)}};
  for (const auto& [column, key] : {std::pair{"tenant", "tenants"},
                                    {"arrival", "start_times"},
                                    {"prompt_tokens", "input_lens"},
                                    {"output_tokens", "output_lens"},
                                    {"priority", "request_priorities"},
                                    {"conversation", "request_conversations"},
                                    {"turn", "request_turns"},
                                    {"agent", "request_agents"},
                                    {"prefix_hit_tokens", "request_prefix_hits"}}) {
    record.emplace_back(column, value_in(json.at(key).at(i)));
  }
  const bool is_fleet = json.contains("request_replicas") && !json["request_replicas"].at(i).empty();
  record.emplace_back("first_replica", is_fleet ? value_in(json["request_replicas"][i].front()) : Value(0.0));
  record.emplace_back("replica", is_fleet ? value_in(json["request_replicas"][i].back()) : Value(0.0));
  flatten(json.at("request_attributes").at(i), "attributes.", record);
  return record;
}

/// A row for each completed request, or for each of their tokens. A first token's gap is its TTFT.
Table request_rows(const RunJson& json, bool of_tokens) {
  Table table;
  for (std::size_t i = 0; i < json.at("ttfts").size(); ++i) {
    if (!json.at("errors").at(i).get<std::string>().empty()) continue;
    const auto number = [&](const char* key) { return json.at(key).at(i).get<double>(); };
    const Record request = request_record(json, i);
    std::vector<double> gaps = json.at("itls").at(i);
    gaps.insert(gaps.begin(), number("ttfts"));
    double time = number("start_times");
    for (std::size_t token = 0; token < gaps.size(); ++token) {
      time += gaps[token];
      if (!of_tokens) continue;
      const std::size_t row = table.add_row(request);
      table.set(row, "token", static_cast<double>(token));
      table.set(row, "time", time);
      table.set(row, "gap_ms", 1e3 * gaps[token]);
    }
    if (of_tokens) continue;
    const std::size_t row = table.add_row(request);
    table.set(row, "end", time);
    table.set(row, "ttft_ms", 1e3 * gaps.front());
    table.set(row, "e2el_ms", 1e3 * (time - number("start_times")));
    const double later_tokens = number("output_lens") - 1;
    const double decoding = time - number("start_times") - gaps.front();
    table.set(row, "tpot_ms", later_tokens > 0 ? Value(1e3 * decoding / later_tokens) : Value{});
    table.set(row, "preemptions", number("request_preemptions"));
  }
  return table;
}

Table question_rows(const RunJson& json) {
  Table table;
  const RunJson tasks = json.value("tasks", RunJson::object());
  for (const auto& [task, lengths] : tasks.items()) {
    for (const auto& [length, entry] : lengths.items()) {
      add_columns({{"score", entry.at("scores")}}, {{"task", task}, {"length", value_from(length)}}, table);
    }
  }
  return table;
}

Table details_of(const RunJson& json, const std::string& name) {
  if (name == "questions") return question_rows(json);
  if (name == "requests" || name == "tokens") return request_rows(json, name == "tokens");
  Table table;
  if (name == "jobs") add_columns(json.at("job_details"), {}, table);
  if (name == "over_time") add_columns(json.at("over_time"), {}, table);
  if (is_of_quality(name))
    add_columns(json.value(name == "windows" ? "by_window" : name, RunJson::object()), {}, table);
  const RunJson named = name == "series" ? json.value("series", RunJson::object())
                                         : json.value("by", RunJson::object()).value(name, RunJson::object());
  for (const auto& [key, members] : named.items()) {
    if (name == "series") {
      add_columns(members, {{"name", key}}, table);
      continue;
    }
    Record record{{name, key}};
    flatten(members, "", record);
    table.add_row(record);
  }
  return table;
}

template <class Reader>
auto from_run_text(const std::string& text, const std::string& place, const Reader& read) {
  try {
    return read(RunJson::parse(text));
  } catch (const RunJson::exception&) {
    throw InputError(place + ": not a whole result");
  }
}

}  // namespace

std::string make_run(const BenchSettings& settings, const Catalogue& policies, const Progress& progress) {
  const EngineMaker make_engine = maker_of(settings, policies);
  const BenchRun run = run_bench(settings, bench_workload(settings, progress), make_engine, progress);
  if (run.metrics.completed == 0) {
    throw Error("no request completed" + (run.result.requests.empty() ? "" : ": " + run.result.requests[0].reason));
  }
  return one_key_a_line(result_json(settings, run));
}

std::string make_run(const EvalSettings& settings, const Catalogue& policies, const Progress& progress) {
  return one_key_a_line(eval_json(settings, run_eval(settings, policies, progress)));
}

void require_known_version(const Json& result, const std::string& place) {
  const int known = result.contains("kind") ? eval_format_version : result_format_version;
  if (result.value("format_version", Json()) != known) {
    throw InputError(fmt::format("{}: this ServeLab reads only version {}", place, known));
  }
}

Record read_run(const std::filesystem::path& file) { return parse_run(read_text(file, max_run_size), file); }

Record parse_run(const std::string& text, const std::string& place) { return from_run_text(text, place, record_of); }

bool is_wall_clock(const std::string& column) { return column.starts_with("policy_us_per_step."); }

Table read_details(const std::filesystem::path& file, const std::string& name) {
  return from_run_text(read_text(file, max_run_size), file, [&](const RunJson& json) {
    Table table = details_of(json, name);
    table.tell_spellings_apart(is_grouping(name) ? name : "tenant");
    return table;
  });
}

Scope run_scope(const Table& runs, std::size_t row, const std::filesystem::path& file) {
  const auto tables = std::make_shared<std::map<std::string, Table>>();
  const std::string quality_run = text_of(runs.at(row, "quality.run"));
  const auto details = [tables, file, quality_run](const std::string& name) -> const Table& {
    if (std::ranges::count(detail_names(), name) == 0) throw InputError(unknown_name("table", name, detail_names()));
    const bool of_quality = is_of_quality(name) && !quality_run.empty();
    const std::filesystem::path source = of_quality ? file.parent_path() / (quality_run + ".json") : file;
    if (!tables->contains(name)) tables->emplace(name, read_details(source, name));
    return tables->at(name);
  };
  return {.table = &runs, .row = row, .details = details};
}

}  // namespace serve::detail::studies
