#pragma once
// From a part of a manifest to the points that it measures.

#include <string>
#include <vector>

#include <serve/study/catalogue.hpp>

#include "tools/study/plan/manifest.hpp"

namespace serve::detail::studies {

/// In one part, with each capacity search counted as one.
inline constexpr std::size_t max_part_runs = 100'000;

/// One combination of settings. It is run once for each seed.
struct Point {
  struct Coordinate {
    std::string column;
    Value value;
    std::string label;
  };

  /// One for each axis, and then for whatever else a published row sets.
  std::vector<Coordinate> coordinates;
  Settings settings;

  const Coordinate* coordinate(const std::string& column) const;
  /// "sarathi, request-rate 4"
  std::string label() const;
};

/// A coordinate as a legend shows it: text as it is, and a number after the name of its column.
std::string legend_label(const std::string& column, const Value& value, const std::string& written);

struct PublishedValue {
  std::size_t point = 0;
  std::string measure;  ///< Our column.
  double value = 0;
  bool fitted = false;
  Origin row;
};

struct Plan {
  std::vector<Point> points;
  std::vector<PublishedValue> published;
};

/// Every combination of the axes' choices, and a point for each published row that is none of them.
/// `overrides` hold for every point; a published row that states otherwise is left out.
Plan make_plan(const Part& part, const Settings& overrides = {});

/// Refuses, at its place, a setting that is not at its default and that no point of any part reads.
void refuse_unread_settings(const Manifest& manifest, const Settings& overrides, const Catalogue& policies);

}  // namespace serve::detail::studies
