#include "tools/study/table/claims.hpp"

#include <algorithm>
#include <cmath>

namespace serve::detail::studies {
namespace {

/// The points once more for each sample: as one seed alone gave them, or with one row of a table within their runs.
/// A formula that compares points then compares like with like. Empty unless all the points have every sample.
std::vector<Table> sample_tables(const ClaimSpec& claim, const PartResults& results,
                                 const std::vector<std::size_t>& points) {
  std::vector<Table> tables;
  for (const std::size_t point : points) {
    const std::vector<std::size_t>& rows = results.samples[point];
    if (rows.empty()) return {};
    const Scope first = results.scope_of_run(point, rows.front());
    const Table* details = claim.over.empty() ? nullptr : &first.details(claim.over);
    const std::size_t count = details != nullptr ? details->size() : rows.size();
    if (point == points.front()) tables.resize(count);
    if (count != tables.size()) return {};
    for (std::size_t sample = 0; sample < count; ++sample) {
      Record record = details != nullptr ? details->row(sample) : Record{};
      std::ranges::copy(results.runs.row(rows[details != nullptr ? 0 : sample]), std::back_inserter(record));
      tables[sample].add_row(record);
    }
  }
  return tables;
}

Verdict verdict_of(const ClaimSpec& claim, double ours, double neutral, const Estimate& effect) {
  const bool rises = claim.low > neutral;
  if (!rises && claim.high >= neutral) return Verdict::not_reproduced;  // Doing nothing meets the claim too.
  const double published = rises ? claim.low - neutral : neutral - claim.high;
  const double scale = neutral != 0 ? std::abs(neutral) : published;
  const double least = claim.least_effect.value_or(std::min(0.05 * scale, published / 2));

  const double mean = rises ? effect.mean : -effect.mean;
  const double margin = effect.margin.value_or(0);
  if (mean + margin < least || mean + margin <= 0) return Verdict::not_reproduced;
  if (mean < least || mean - margin <= 0) return Verdict::inconclusive;

  const auto leeway = [&](double end) { return std::isinf(end) ? 0 : claim.tolerance * std::abs(end - neutral); };
  const bool agrees = ours >= claim.low - leeway(claim.low) && ours <= claim.high + leeway(claim.high);
  return agrees ? Verdict::reproduced : Verdict::same_direction;
}

Judgement judge(const ClaimSpec& claim, std::string subject, const std::vector<Table>& samples) {
  Judgement judgement{&claim, std::move(subject)};
  std::vector<double> ours;
  std::vector<double> neutrals;
  std::vector<double> effects;
  for (const Table& table : samples) {
    const Scope scope{.table = &table, .points = &table};
    const std::optional<double> value = claim.ours.number(scope);
    const std::optional<double> neutral = claim.neutral.number(scope);
    if (!value || !neutral) return judgement;
    ours.push_back(*value);
    neutrals.push_back(*neutral);
    effects.push_back(*value - *neutral);
  }
  if (samples.empty()) return judgement;
  const Estimate mean = estimate(ours);
  const double neutral = estimate(neutrals).mean;
  return {&claim, judgement.subject, mean, neutral, verdict_of(claim, mean.mean, neutral, estimate(effects))};
}

}  // namespace

const char* name_of(Verdict verdict) {
  if (verdict == Verdict::reproduced) return "reproduced";
  if (verdict == Verdict::same_direction) return "same direction";
  if (verdict == Verdict::inconclusive) return "inconclusive";
  return verdict == Verdict::not_reproduced ? "not reproduced" : "undecided";
}

std::vector<Judgement> judge_claims(const PartResults& results) {
  std::vector<Judgement> judgements;
  for (const ClaimSpec& claim : results.part->claims) {
    std::vector<std::string> subjects;
    std::map<std::string, std::vector<std::size_t>> points;
    for (std::size_t point = 0; point < results.plan.points.size(); ++point) {
      const Point::Coordinate* place = results.plan.points[point].coordinate(claim.cases);
      const std::string subject = place != nullptr ? place->label : "";
      if (!points.contains(subject)) subjects.push_back(subject);
      points[subject].push_back(point);
    }
    for (const std::string& subject : subjects) {
      // Without a failed run's seed, the others would be paired wrongly. A point that did less work would win unfairly.
      const bool is_whole = results.failures.empty() && std::ranges::none_of(points[subject], [&](std::size_t point) {
                              return results.left_work_undone(point) || results.bounded.contains(point);
                            });
      judgements.push_back(
          judge(claim, subject, is_whole ? sample_tables(claim, results, points[subject]) : std::vector<Table>{}));
    }
  }
  return judgements;
}

}  // namespace serve::detail::studies
