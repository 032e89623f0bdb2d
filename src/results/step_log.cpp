#include "src/results/step_log.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/format_versions.hpp"
#include "src/support/json.hpp"

namespace serve::detail {
namespace {

template <class Items, class IdOf>
std::string id_list(const Items& items, IdOf id_of) {
  std::vector<std::int64_t> numbers;
  numbers.reserve(items.size());
  for (const auto& item : items) {
    numbers.push_back(number(std::invoke(id_of, item)));
  }
  std::ranges::sort(numbers);
  return fmt::format("[{}]", fmt::join(numbers, ","));
}

std::string batch_list(std::vector<Work> batch) {
  std::ranges::sort(batch, {}, &Work::request);
  std::string pairs;
  for (const Work& work : batch) {
    fmt::format_to(std::back_inserter(pairs), "{}[{},{}]", pairs.empty() ? "" : ",", number(work.request), work.count);
  }
  return "[" + pairs + "]";
}

std::string load_object(const StepLoad& load) {
  std::string occasional;
  if (load.verifications > 0) {
    occasional = fmt::format(R"(,"verifications":{},"mtp_guesses":{},"mtp_rounds":{})", load.verifications,
                             load.mtp_guesses, load.mtp_rounds);
  }
  if (load.compacted_tokens > 0) occasional += fmt::format(R"(,"compacted_tokens":{})", load.compacted_tokens);
  return fmt::format(R"({{"decodes":{},"prefills":{},"prefill_tokens":{},"decode_context":{},"prefill_context":{},)"
                     R"("prefill_pairs":{},"logit_rows":{},"state_copies":{}{}}})",
                     load.decodes, load.prefills, load.prefill_tokens, load.decode_context, load.prefill_context,
                     load.prefill_pairs, load.logit_rows, load.state_copies, occasional);
}

std::string drafts_list(const std::vector<Drafted>& drafts) {
  std::string objects;
  for (const Drafted& draft : drafts) {
    objects += fmt::format(R"({}{{"request":{},"position":{},"offered":{},"verified":{},"accepted":{}}})",
                           objects.empty() ? "" : ",", number(draft.request), draft.position, draft.offered,
                           draft.verified, draft.accepted);
  }
  return "[" + objects + "]";
}

std::string causes_object(const StepCost& causes) {
  std::string members;
  for (int cause = 0; cause < cause_count; ++cause) {
    members += fmt::format(R"({}"{}":{:.6g})", cause == 0 ? "" : ",", name_of(static_cast<Cause>(cause)),
                           seconds(causes.parts.at(cause)));
  }
  return "{" + members + "}";
}

std::string origin_members(const EngineSettings& engine) {
  return fmt::format(R"(,"version":{},"model":{},"quant":{},"backend":{})", step_log_version,
                     json_text(Json(engine.model)), json_text(Json(engine.policies.quant)),
                     json_text(Json(engine.options.backend)));
}

}  // namespace

std::string step_log_line(const StepReport& report, const EngineSettings& engine) {
  std::string line = fmt::format(R"({{"step":{},"batch":{},"preempted":{},"admitted":{},"ended":{})", report.index,
                                 batch_list(report.batch), id_list(report.preempted, std::identity{}),
                                 id_list(report.admitted, std::identity{}), id_list(report.ended, &Outcome::id));
  line += fmt::format(R"(,"start":{},"duration":{},"running":{},"waiting":{},"obstacle":"{}")", seconds(report.start),
                      seconds(report.duration), report.resident, report.waiting, name_of(report.obstacle));
  line += fmt::format(R"(,"pool":{{"pages":{},"states":{},"cached":{}}},"load":{})", report.pool.pages,
                      report.pool.states, report.pool.cached, load_object(report.load));
  if (!report.drafts.empty()) line += R"(,"drafts":)" + drafts_list(report.drafts);
  if (report.causes.total() > Duration{}) line += R"(,"causes":)" + causes_object(report.causes);
  if (report.index == 0) line += origin_members(engine);
  return line + "}\n";
}

}  // namespace serve::detail
