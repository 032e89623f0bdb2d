// Reads the times of a step log back.
#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/sim/calibration.hpp>

#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"
#include "src/support/json_objects.hpp"

namespace serve {
namespace {

using detail::find_member;
using detail::Json;

constexpr Bytes max_log_size = Bytes{2} << 30;
constexpr double max_value = 1e15;

const Json& required(const Json& object, const char* key) {
  const Json* value = object.is_object() ? find_member(object, key) : nullptr;
  if (value == nullptr) throw InputError(fmt::format("\"{}\" is missing", key));
  return *value;
}

double amount(const Json& object, const char* key, double most = max_value) {
  const Json& value = required(object, key);
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > most) {
    throw InputError(fmt::format("\"{}\" must be a number from 0 to {:g}", key, most));
  }
  return value.get<double>();
}

TimedStep read_step(const Json& line) {
  const Duration duration{amount(line, "duration")};
  const Json& load = required(line, "load");
  const auto count = [&](const char* key) { return static_cast<std::int64_t>(amount(load, key)); };
  const auto if_any = [&](const char* key, double most = max_value) {
    return find_member(load, key) != nullptr ? static_cast<std::int64_t>(amount(load, key, most)) : 0;
  };
  return {{.decodes = count("decodes"),
           .prefills = count("prefills"),
           .prefill_tokens = count("prefill_tokens"),
           .decode_context = count("decode_context"),
           .prefill_context = count("prefill_context"),
           .prefill_pairs = count("prefill_pairs"),
           .logit_rows = count("logit_rows"),
           .state_copies = count("state_copies"),
           .verifications = if_any("verifications"),
           .mtp_guesses = if_any("mtp_guesses"),
           .mtp_rounds = if_any("mtp_rounds", most_draft_tokens),
           .compacted_tokens = if_any("compacted_tokens")},
          duration};
}

void read_drafts(const Json& line, std::vector<Drafted>& drafts) {
  const Json* list = find_member(line, "drafts");
  if (list == nullptr) return;
  if (!list->is_array()) throw InputError("\"drafts\" must be a list");
  for (const Json& draft : *list) {
    const auto count = [&](const char* key) { return static_cast<std::int64_t>(amount(draft, key)); };
    drafts.push_back(
        {RequestId{count("request")}, count("position"), count("offered"), count("verified"), count("accepted")});
  }
}

/// Logs may have been joined into one file, but only those of one engine.
void read_origin(const Json& line, const char* key, std::string& known) {
  const Json* value = find_member(line, key);
  if (value == nullptr) return;
  if (!value->is_string()) throw InputError(fmt::format("\"{}\" must be a string", key));
  const auto& text = value->get_ref<const std::string&>();
  if (!known.empty() && text != known) {
    throw InputError(fmt::format("\"{}\" is '{}', but earlier lines are of '{}'", key, text, known));
  }
  known = text;
}

}  // namespace

StepLog read_step_log(const std::filesystem::path& path) {
  StepLog log;
  detail::for_each_json_object(path, max_log_size, [&](const Json& line, std::int64_t /*number*/) {
    if (find_member(line, "version") != nullptr && amount(line, "version") != detail::step_log_version) {
      throw InputError(fmt::format("\"version\" is {}, and this ServeLab reads step logs of version {}",
                                   amount(line, "version"), detail::step_log_version));
    }
    read_origin(line, "model", log.model);
    read_origin(line, "quant", log.quant);
    read_origin(line, "backend", log.backend);
    if (find_member(line, "causes") != nullptr) log.backend = "sim";  // Only modelled times have them.
    log.steps.push_back(read_step(line));
    read_drafts(line, log.drafts);
  });
  if (log.steps.empty()) throw InputError(fmt::format("{}: the step log has no steps", path.string()));
  return log;
}

}  // namespace serve
