#include "tools/study/figures/plot.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/study/run/run_file.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

constexpr std::size_t max_series = 48;

/// One mark in the making: a value from each seed.
struct MarkValues {
  std::size_t point = 0;
  std::string measure;  ///< The column that y is, if it is one.
  std::vector<Value> x;
  std::vector<double> y;
  std::optional<double> own_margin;  ///< Of a measurement of quality, which all seeds share.
  bool lacks_a_seed = false;
  double order = 0;  ///< Along its line.
};

/// Half the 95% interval of one of `eval`'s means, over its windows or questions. None for any other column.
std::optional<double> margin_of_quality(const Table& points, std::size_t point, const std::string& column) {
  if (!column.starts_with("quality.")) return {};
  const bool is_task = column.starts_with("quality.tasks.");
  const std::string count = is_task ? column.substr(0, column.rfind('.')) + ".samples" : "quality.text.windows";
  const std::optional<double> error = number_in(points.at(point, column + "_se"));
  const double samples = number_in(points.at(point, count)).value_or(0);
  if (!error || samples < 2) return {};
  return student_t95(static_cast<std::size_t>(samples) - 1) * *error;
}

bool is_share(const std::string& column) {
  return column == "slo_attainment" || column == "quality.top_agreement" ||
         (column.starts_with("quality.tasks.") && column.ends_with("accuracy"));
}

template <class Item>
std::size_t place_in(std::vector<Item>& items, const Item& item) {
  const std::size_t place = std::ranges::find(items, item) - items.begin();
  if (place == items.size()) items.push_back(item);
  return place;
}

class PlotMaker {
 public:
  PlotMaker(const Manifest& manifest, const PartResults& results, const PlotSpec& spec)
      : manifest_(manifest), results_(results), part_(*results.part), spec_(spec), x_(spec.x ? *spec.x : default_x()) {}

  Plot make() && {
    select_points();
    choose_series();
    for (const std::size_t point : points_) {
      for (const std::size_t row : results_.samples[point]) {
        if (spec_.kind == PlotKind::cdf) {
          pool_run(point, row);
        } else if (averages_by_label()) {
          take_means(point, row);
        } else {
          take_run(point, row);
          // Requests and moments do not correspond between seeds, so the first stands for all.
          if (!spec_.rows.empty() && !is_grouping(spec_.rows)) break;
        }
      }
    }
    describe();
    for (const auto& [key, i] : legend_order_) {
      if (spec_.kind == PlotKind::cdf) {
        add_distribution(plot_, labels_[i], std::move(pooled_[i]));
      } else {
        add_series(labels_[i], marks_[i]);
      }
    }
    tell_of_hidden_series();
    return std::move(plot_);
  }

 private:
  Formula default_x() const {
    if (is_grouping(spec_.rows)) return {spec_.rows, spec_.origin};
    if (spec_.rows == "positions") return {"position", spec_.origin};
    if (spec_.rows == "attention") return {"layer", spec_.origin};
    if (!spec_.rows.empty())
      return {spec_.rows == "requests" || spec_.rows == "jobs" ? "arrival" : "time", spec_.origin};
    if (part_.axes.empty()) spec_.origin.refuse("with no [sweep], a figure needs the key x");
    return {part_.axes.back().name, spec_.origin};
  }

  /// With `rows`, a point counts if any of them is drawn.
  void select_points() {
    for (std::size_t point = 0; point < results_.samples.size(); ++point) {
      if (results_.samples[point].empty()) continue;
      bool drawn = false;
      for_each_scope(point, results_.samples[point].front(), [&](const Scope&, std::size_t) { drawn = true; });
      if (drawn) points_.push_back(point);
    }
  }

  void for_each_scope(std::size_t point, std::size_t row,
                      const std::function<void(const Scope&, std::size_t)>& take) const {
    const Scope run = results_.scope_of_run(point, row);
    if (spec_.rows.empty()) {
      if (spec_.where.holds(results_.scope_of_point(point))) take(run, 0);
      return;
    }
    Scope detail{.table = &run.details(spec_.rows), .outer = &run};
    for (std::size_t i = 0; i < detail.table->size(); ++i) {
      detail.row = i;
      if (spec_.where.holds(detail)) take(detail, i);
    }
  }

  /// An axis that x does not show tells series apart. If x is a measurement, a line runs along the last numeric one.
  void choose_series() {
    std::vector<const Axis*> others;
    bool x_is_swept = !spec_.rows.empty() || spec_.kind == PlotKind::cdf;
    for (const Axis& axis : part_.axes) {
      const auto value_at = [&](std::size_t point) { return results_.points.at(point, axis.column()); };
      const auto differs = [&](std::size_t point) { return value_at(point) != value_at(points_.front()); };
      if (is_shown_by_x(axis)) {
        x_is_swept = true;
      } else if (std::ranges::any_of(points_, differs)) {
        others.push_back(&axis);
      }
    }
    const auto is_numeric = [](const Axis* axis) {
      return std::holds_alternative<double>(axis->choices.front().value);
    };
    if (const auto last = std::find_if(others.rbegin(), others.rend(), is_numeric);
        !x_is_swept && last != others.rend()) {
      along_ = (*last)->column();
      std::erase(others, &*std::ranges::find(part_.axes, along_, &Axis::column));
    }
    for (const Axis* axis : others) {
      series_columns_.push_back(axis->column());
    }
  }

  bool is_shown_by_x(const Axis& axis) const {
    std::vector<std::string> columns = x_.columns();
    for (const NamedFormula& own : std::views::reverse(part_.columns)) {
      if (std::ranges::count(columns, own.name) > 0)
        std::ranges::copy(own.formula.columns(), std::back_inserter(columns));
    }
    return std::ranges::count(columns, axis.column()) > 0;
  }

  std::string series_label(std::size_t point, const Scope& scope, const std::string& name_of_y) const {
    std::vector<std::string> words;
    const auto add = [&](const std::string& column, const Value& value) {
      const Point::Coordinate* written = results_.plan.points[point].coordinate(column);
      const std::string text = written != nullptr ? written->label : readable(value);
      words.push_back(column.empty() ? text : legend_label(column, value, text));
    };
    if (spec_.series) {
      for (const Formula& each : *spec_.series) {
        const Value value = each.value(scope);
        const bool is_test = each.column().empty() && std::holds_alternative<bool>(value);
        add(each.column(), !is_test ? value : Value(value == Value(true) ? each.text() : "not " + each.text()));
      }
    } else {
      std::ranges::for_each(series_columns_,
                            [&](const std::string& column) { add(column, results_.points.at(point, column)); });
      if (spec_.rows == "series") add("name", scope.table->at(scope.row.value_or(0), "name"));
    }
    if (!name_of_y.empty()) words.push_back(name_of_y);
    return fmt::format("{}", fmt::join(words, ", "));
  }

  std::size_t series_of(std::size_t point, const Scope& scope, const std::string& name_of_y) {
    const std::size_t known = labels_.size();
    const std::size_t series = place_in(labels_, series_label(point, scope, name_of_y));
    if (series == known) {
      // A sweep has the order that it was written in, but rows bring their replicas or turns in any.
      const bool is_by_rows = !spec_.rows.empty() && spec_.series && spec_.series->size() == 1 &&
                              results_.plan.points[point].coordinate(spec_.series->front().column()) == nullptr;
      legend_order_.emplace(is_by_rows ? number_in(spec_.series->front().value(scope)).value_or(0) : 0, series);
    }
    if (series == max_series) spec_.origin.refuse(fmt::format("more than {} series; pick some with where", max_series));
    return series;
  }

  void pool_run(std::size_t point, std::size_t row) {
    for_each_scope(point, row, [&](const Scope& scope, std::size_t /*detail*/) {
      const std::optional<double> value = x_.number(scope);
      if (value && std::isfinite(*value)) pooled_[series_of(point, scope, "")].push_back(*value);
    });
  }

  void take_run(std::size_t point, std::size_t row) {
    for_each_scope(point, row, [&](const Scope& scope, std::size_t detail) {
      if (is_grouping(spec_.rows)) detail = place_in(groups_, scope.table->at(detail, spec_.rows));
      for (const auto& [name, formula] : spec_.y) {
        MarkValues& values = marks_[series_of(point, scope, name)][{point, detail}];
        values.point = point;
        values.measure = spec_.rows.empty() ? formula.column() : "";
        values.own_margin = margin_of_quality(results_.points, point, values.measure);
        values.x.push_back(x_.value(scope));
        const std::optional<double> y = formula.number(scope);
        values.lacks_a_seed = values.lacks_a_seed || !y || std::isinf(*y) || is_missing(values.x.back());
        values.y.push_back(y.value_or(0));
        x_is_text_ = x_is_text_ || !(is_missing(values.x.back()) || std::holds_alternative<double>(values.x.back()));
      }
    });
  }

  /// Many requests share a turn or a replica, so a line or a bar over such a label shows their mean.
  bool averages_by_label() const {
    static const std::set<std::string> labels{"turn", "agent", "tenant", "priority", "replica", "first_replica"};
    return needs_saved_details(spec_.rows) && labels.contains(x_.column()) && spec_.kind != PlotKind::points;
  }

  void take_means(std::size_t point, std::size_t row) {
    std::map<std::pair<std::size_t, std::size_t>, std::vector<double>> by_series_and_label;
    for_each_scope(point, row, [&](const Scope& scope, std::size_t /*detail*/) {
      const Value label = x_.value(scope);
      for (const auto& [name, formula] : spec_.y) {
        const std::optional<double> y = formula.number(scope);
        if (!y || std::isinf(*y) || is_missing(label)) continue;
        by_series_and_label[{series_of(point, scope, name), place_in(groups_, label)}].push_back(*y);
        x_is_text_ = x_is_text_ || !std::holds_alternative<double>(label);
      }
    });
    for (const auto& [place, sample] : by_series_and_label) {
      MarkValues& values = marks_[place.first][{point, place.second}];
      values.point = point;
      values.x.push_back(groups_[place.second]);
      values.y.push_back(estimate(sample).mean);
    }
  }

  void tell_of_hidden_series() {
    const auto is_within = [](double value, const std::optional<AxisRange>& range) {
      return !range || (value >= range->low && value <= range->high);
    };
    const auto shows = [&](const Mark& mark) {
      return is_within(mark.x, plot_.x_range) && is_within(mark.y, plot_.y_range);
    };
    for (const Series& series : plot_.series) {
      if (std::ranges::any_of(series.ours, shows)) continue;
      const std::string words = (series.label.empty() ? "every value" : series.label) + " is out of the axes' range";
      plot_.caveats += (plot_.caveats.empty() ? "" : "; ") + words;
    }
  }

  /// Then nothing in it comes from the timed runs, and it is not marked as simulated.
  bool shows_only_quality() const {
    const auto reads_quality = [](const Formula& formula) {
      return std::ranges::all_of(formula.columns(),
                                 [](const std::string& name) { return name.starts_with("quality."); });
    };
    if (points_.empty()) return false;
    const bool x_is_a_setting = results_.plan.points[points_.front()].coordinate(x_.column()) != nullptr;
    return is_of_quality(spec_.rows) ||
           (!spec_.y.empty() && (x_is_a_setting || reads_quality(x_)) &&
            std::ranges::all_of(spec_.y, [&](const auto& y) { return reads_quality(y.formula); }));
  }

  /// A figure travels without its report, so it carries what has to be said with it.
  std::string small_print() const {
    constexpr std::size_t most_notes = 2;
    std::string text = results_.caveats(points_);
    const std::size_t of_quality = text.find("quality measured on");
    if (of_quality != std::string::npos && shows_only_quality()) text.erase(0, of_quality);
    const std::vector<std::string> notes = results_.notes(points_);
    for (std::size_t i = 0; i < std::min(notes.size(), most_notes); ++i) {
      text += "; " + notes[i];
    }
    if (notes.size() > most_notes) text += fmt::format("; the report has {} more notes", notes.size() - most_notes);
    return text;
  }

  void describe() {
    const bool y_is_one = spec_.y.size() == 1;
    plot_ = {.name = spec_.name,
             .kind = spec_.kind.value_or(x_is_text_ ? PlotKind::bars : PlotKind::lines),
             .x_label = spec_.x_label.empty() ? formula_label(manifest_, results_, x_) : spec_.x_label,
             .y_label = spec_.y_label.empty() && y_is_one ? formula_label(manifest_, results_, spec_.y[0].formula)
                                                          : spec_.y_label,
             .x_range = spec_.x_range,
             .y_range = spec_.y_range,
             .log_y = spec_.log_y,
             .wide = spec_.wide,
             .diagonal = spec_.diagonal,
             .caveats = small_print()};
    x_is_text_ = x_is_text_ || plot_.has_bars();
    if (x_is_text_ && spec_.x_range) spec_.origin.refuse("x-range needs an axis of numbers; pick bars with where");
    if (spec_.diagonal && (x_is_text_ || spec_.log_x != spec_.log_y))
      spec_.origin.refuse("diagonal needs two axes of numbers, both linear or both logarithmic");
    if (plot_.kind == PlotKind::cdf && plot_.y_label.empty()) {
      const bool is_named = spec_.rows == "requests" || spec_.rows == "tokens" || spec_.rows == "jobs";
      plot_.y_label = is_named ? "Cumulative share of " + spec_.rows : "Cumulative share";
    }
    plot_.log_x = spec_.log_x && !x_is_text_;
    if (averages_by_label() && y_is_one && spec_.y_label.empty()) plot_.y_label = "Mean of " + plot_.y_label;
    if (y_is_one && is_share(spec_.y[0].formula.column())) plot_.y_ceiling = 1;
    plot_.simulated = !shows_only_quality() && std::ranges::all_of(points_, [&](auto point) {
      return results_.points.at(point, "simulated") == Value(true);
    });
  }

  double position_of(const MarkValues& values) {
    if (x_is_text_) {
      const Point::Coordinate* written = results_.plan.points[values.point].coordinate(x_.column());
      const bool has_unit = written != nullptr && !number_in(value_from(written->label));
      return static_cast<double>(place_in(plot_.categories, has_unit ? written->label : readable(values.x.front())));
    }
    std::vector<double> xs(values.x.size());
    std::ranges::transform(values.x, xs.begin(), [](const Value& x) { return number_in(x).value_or(0); });
    return estimate(xs).mean;
  }

  void add_mark(std::vector<Mark>& marks, const Mark& mark) {
    const bool has_place = mark.x > (plot_.log_x ? 0 : -HUGE_VAL) && (!plot_.log_y || mark.y > 0);
    if (has_place) return marks.push_back(mark);
    ++plot_.left_out;
  }

  void add_series(const std::string& label, std::map<std::pair<std::size_t, std::size_t>, MarkValues>& by_place) {
    std::vector<std::pair<double, const MarkValues*>> placed;
    for (auto& [place, values] : by_place) {
      if (values.lacks_a_seed) continue;
      const double x = placed.emplace_back(position_of(values), &values).first;
      values.order = number_in(results_.points.at(values.point, along_)).value_or(x);
    }
    std::ranges::stable_sort(placed, {}, [](const auto& each) { return each.second->order; });

    Series series{label};
    for (const auto& [x, values] : placed) {
      if (plot_.has_bars() && std::ranges::count(series.ours, x, &Mark::x) > 0) {
        spec_.origin.refuse("two points fall on one bar; tell them apart with series, or pick one with where");
      }
      const Estimate y = estimate(values->y);
      add_mark(series.ours, {x, y.mean, y.margin ? y.margin : values->own_margin});
      for (const Comparison& comparison : results_.comparisons) {
        const PublishedValue& published = comparison.published;
        if (published.point != values->point || published.measure != values->measure || plot_.kind == PlotKind::stacked)
          continue;
        const Value& own_x = x_is_text_ ? Value{} : results_.points.at(values->point, "published." + x_.column());
        add_mark(series.published,
                 {number_in(own_x).value_or(x), published.value, {}, comparison.error(), published.fitted});
      }
    }
    if (!series.ours.empty()) plot_.series.push_back(std::move(series));
  }

  const Manifest& manifest_;
  const PartResults& results_;
  const Part& part_;
  const PlotSpec& spec_;
  Formula x_;

  std::vector<std::size_t> points_;
  std::vector<std::string> series_columns_;  ///< Tell series apart, unless the manifest says.
  std::string along_;                        ///< The column that orders a line's marks, if x does not.
  std::vector<Value> groups_;
  std::vector<std::string> labels_;
  std::multimap<double, std::size_t> legend_order_;  ///< Of the series. Equal keys keep the order of their coming.
  /// By series, and then by point and row of details.
  std::map<std::size_t, std::map<std::pair<std::size_t, std::size_t>, MarkValues>> marks_;
  std::map<std::size_t, std::vector<double>> pooled_;  ///< For a CDF, by series: the values of all seeds.
  bool x_is_text_ = false;
  Plot plot_;
};

}  // namespace

bool Plot::has_published() const {
  return std::ranges::any_of(series, [](const Series& each) { return !each.published.empty(); });
}

Plot make_plot(const Manifest& manifest, const PartResults& results, const PlotSpec& spec) {
  return PlotMaker(manifest, results, spec).make();
}

}  // namespace serve::detail::studies
