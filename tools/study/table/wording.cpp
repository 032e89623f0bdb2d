#include "tools/study/table/wording.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include <fmt/format.h>

#include "src/support/flags.hpp"
#include "src/support/words.hpp"
#include "src/text/unicode.hpp"

namespace serve::detail::studies {
namespace {

const std::map<std::string, std::string>& known_labels() {
  static const std::map<std::string, std::string> labels{
      {"arrival_rate", "Offered load (requests/s)"},
      {"capacity_requests_per_s", "Capacity (requests/s)"},
      {"request_throughput", "Throughput (requests/s)"},
      {"request_goodput", "Goodput (requests/s)"},
      {"output_throughput", "Throughput (output tokens/s)"},
      {"total_token_throughput", "Throughput (all tokens/s)"},
      {"slo_attainment", "SLO attainment"},
      {"input_len", "Prompt length (tokens)"},
      {"output_len", "Output length (tokens)"},
      {"prefix_len", "Shared prefix (tokens)"},
      {"num_prompts", "Prompts"},
      {"max_concurrency", "Requests in flight"},
      {"max_num_seqs", "Sequence cap (max-num-seqs)"},
      {"max_num_batched_tokens", "Token budget of a step"},
      {"cache_memory", "Cache memory (bytes)"},
      {"host_memory", "Host memory (bytes)"},
      {"disk_memory", "Disk memory (bytes)"},
      {"num_blocks", "Pool size (blocks)"},
      {"scheduler", "Scheduler"},
      {"cache", "Cache policy"},
      {"quant", "Quantization"},
      {"model", "Model"},
      {"device", "Device"},
      {"duration", "Duration (s)"},
      {"time", "Time (s)"},
      {"arrival", "Arrival (s)"},
      {"gap_ms", "Gap before a token (ms)"},
      {"ttft_ms", "TTFT (ms)"},
      {"tpot_ms", "TPOT (ms)"},
      {"jct_ms", "Job completion time (ms)"},
      {"prompt_tokens", "Prompt length (tokens)"},
      {"output_tokens", "Output length (tokens)"},
      {"e2el_ms", "End-to-end latency (ms)"},
      {"running", "Running requests"},
      {"waiting", "Waiting requests"},
      {"peak_running", "Most requests running"},
      {"peak_waiting", "Most requests waiting"},
      {"preemptions", "Preemptions"},
      {"recomputed_tokens", "Recomputed tokens"},
      {"prefix_hit_tokens", "Prefix hits (tokens)"},
      {"quality.kl", "KL divergence (nats)"},
      {"quality.perplexity", "Perplexity"},
      {"quality.top_agreement", "Same top token"},
      {"kl", "KL divergence (nats)"},
      {"position", "Position (tokens)"},
  };
  return labels;
}

/// Empty unless the column is such as p99_ttft_ms.
std::string latency_label(const std::string& column) {
  static const std::map<std::string, std::string> latencies{{"ttft", "TTFT"},
                                                            {"tpot", "TPOT"},
                                                            {"itl", "ITL"},
                                                            {"e2el", "end-to-end latency"},
                                                            {"normalized", "latency a token"},
                                                            {"jct", "job completion time"}};
  const std::vector<std::string> words = split(column, '_');
  if (words.size() != 3 || words[2] != "ms" || !latencies.contains(words[1])) return {};
  return fmt::format("{} {} (ms)", words[0].starts_with('p') ? words[0] : capitalised(words[0]),
                     latencies.at(words[1]));
}

}  // namespace

std::string column_label(const Manifest& manifest, const PartResults& results, const std::string& column) {
  if (manifest.labels.contains(column)) return manifest.labels.at(column);
  const char* const rate = results.counts_jobs() ? "jobs/s" : "requests/s";
  if (column == "request_rate") return fmt::format("Offered load ({})", rate);
  if (column == "num_prompts" && results.counts_jobs()) return "Jobs";
  if (known_labels().contains(column)) return known_labels().at(column);
  if (const auto& search = results.part->capacity; column == "capacity" && search) {
    return fmt::format("Capacity ({})", search->vary == "request-rate" ? rate : search->vary);
  }
  std::string latency = latency_label(column);
  if (!latency.empty()) return latency;
  const bool is_a_policys = column.starts_with("set.") || column.starts_with("counters.");
  const std::string name = is_a_policys ? column.substr(column.rfind('.') + 1) : column;
  std::string words = capitalised(replace_all(replace_all(name, ".bytes", " bytes"), "_", " "));
  for (const auto& [ending, unit] :
       {std::pair<std::string, const char*>{" ms", "ms"}, {" bytes", "bytes"}, {" seconds", "s"}}) {
    if (words.ends_with(ending)) return fmt::format("{} ({})", words.substr(0, words.size() - ending.size()), unit);
  }
  return words;
}

std::string formula_label(const Manifest& manifest, const PartResults& results, const Formula& formula) {
  return formula.column().empty() ? formula.text() : column_label(manifest, results, formula.column());
}

std::string finding_of(const PartResults& results) {
  return results.has_samples() ? results.part->finding.fill(results.scope_of_part()) : "";
}

std::string estimate_text(const Estimate& estimate) {
  std::string text = readable(estimate.mean);
  if (estimate.margin.value_or(0) == 0) return text;
  const auto decimals = static_cast<int>(text.size() - std::min(text.find('.'), text.size() - 1) - 1);
  return text + " ± " + readable(estimate.margin.value_or(0), decimals);
}

std::string published_text(const ClaimSpec& claim) {
  if (claim.low == claim.high) return to_text(claim.low);
  if (std::isinf(claim.low)) return "at most " + to_text(claim.high);
  return std::isinf(claim.high) ? "at least " + to_text(claim.low) : to_text(claim.low) + " to " + to_text(claim.high);
}

std::string ours_text(const Judgement& judgement) {
  if (!judgement.ours) return "none";
  return estimate_text(*judgement.ours) + (judgement.ours->margin ? "" : " (one sample)");
}

std::string printable(std::string text, std::string_view kept) {
  std::string valid = take_characters(text);
  if (!text.empty()) valid += replacement_character;
  const auto is_control = [&](unsigned char letter) {
    return (letter < ' ' || letter == 0x7f) && kept.find(static_cast<char>(letter)) == std::string_view::npos;
  };
  std::ranges::replace_if(valid, is_control, ' ');
  return valid;
}

std::string capitalised(std::string text) {
  if (!text.empty()) text.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(text.front())));
  return text;
}

}  // namespace serve::detail::studies
