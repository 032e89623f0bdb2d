#include <algorithm>
#include <array>
#include <set>
#include <string>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"
#include "tools/study/figures/plot.hpp"
#include "tools/study/table/csv.hpp"
#include "tools/study/table/wording.hpp"

namespace serve::detail::studies {
namespace {

/// Of the axes, and of marks that belong to no one series.
inline constexpr const char* ink = "#222222";
inline constexpr const char* guide_line = "nohead back lc rgb '#888888' lw 0.5*line";

/// A series is known by its place in the plot, which must outlive this.
class PlotStyle {
 public:
  explicit PlotStyle(const Plot& plot) : plot_(plot) {}

  const char* colour(std::size_t series) const;
  std::string line(std::size_t series) const;
  std::string fill(std::size_t series) const;

  /// Beside published marks, ours are a bare line, unless it has too few points to be one. Bars have no markers.
  bool has_markers(std::size_t series) const;
  std::string our_point(std::size_t series) const;
  /// Hollow if the value was `fitted`.
  std::string published_point(const char* colour, std::size_t series, bool fitted) const;

 private:
  const Plot& plot_;
};

/// Okabe and Ito's colours, which the colour-blind tell apart, with dark and light in turn. In grey, dashes and
/// markers tell lines apart.
constexpr std::array palette{"#0072B2", "#E69F00", "#222222", "#56B4E9", "#D55E00", "#009E73", "#CC79A7", "#888888"};
/// Bars differ in lightness too: a few, on which black marks show, or more in viridis, which grows lighter throughout.
constexpr std::array fills{"#4F9BC9", "#F5D995", "#A84A00"};
constexpr std::array ramp{"#440154", "#46327E", "#365C8D", "#277F8E", "#1FA187", "#4AC16D", "#A0DA39", "#FDE725"};
constexpr std::array dashes{"solid", "(10,5)", "(3,4)", "(12,4,3,4)", "(6,6)"};
/// gnuplot's filled circle, square, triangle, diamond, inverted triangle and pentagon. One less is the hollow one.
constexpr std::array markers{7, 5, 9, 13, 11, 15};

int marker_of(std::size_t series) { return markers.at(series % markers.size()); }

std::string point_style(const char* colour, int marker, double size) {
  return fmt::format("lc rgb '{}' pt {} ps {}*dot", colour, marker, size);
}

const char* PlotStyle::colour(std::size_t series) const {
  const std::size_t count = plot_.series.size();
  if (!plot_.has_bars()) return palette.at(series % palette.size());
  if (count <= fills.size()) return fills.at(series);
  if (count > ramp.size()) return ramp.at(series % ramp.size());
  // A black interval does not show on the darkest.
  const std::size_t first = plot_.kind == PlotKind::stacked ? 0 : std::min<std::size_t>(2, ramp.size() - count);
  return ramp.at(first + series * (ramp.size() - 1 - first) / (count - 1));
}

std::string PlotStyle::line(std::size_t series) const {
  return fmt::format("lc rgb '{}' lw 1.3*line dt {}", colour(series), dashes.at(series % dashes.size()));
}

std::string PlotStyle::fill(std::size_t series) const {
  return fmt::format("fc rgb '{}' fs solid 1 border lc rgb '{}' lw 0.4*line", colour(series),
                     plot_.series.size() > fills.size() ? "white" : ink);
}

bool PlotStyle::has_markers(std::size_t series) const {
  constexpr std::size_t crowd = 30;
  if (plot_.has_bars() || plot_.kind == PlotKind::cdf) return false;
  const std::size_t marks = plot_.series[series].ours.size();
  const bool is_bare = plot_.has_published() ? marks > 1 : marks > crowd;
  return plot_.kind == PlotKind::points || !is_bare;
}

std::string PlotStyle::our_point(std::size_t series) const {
  constexpr int cross = 2;
  const bool is_cloud = plot_.series[series].ours.size() > 100;
  return point_style(colour(series), plot_.has_published() ? cross : marker_of(series), is_cloud ? 0.65 : 0.9);
}

std::string PlotStyle::published_point(const char* colour, std::size_t series, bool fitted) const {
  const int shape = marker_of(plot_.has_bars() ? 0 : series) - (fitted ? 1 : 0);
  return point_style(plot_.has_bars() ? ink : colour, shape, fitted ? 1.2 : 1) + " lw 0.9*line";
}

// In inches. The widths are one and two columns of a conference paper.
constexpr double column_width = 3.33;
constexpr double page_width = 7.0;
constexpr double body_height = 1.65;
constexpr double strip_height = 0.46;
constexpr double strip_gap = 0.07;
constexpr double line_height = 0.125;
constexpr double least_right_margin = 0.16;
constexpr double slant = 0.7071;  // The sine of the angle of labels that do not fit side by side.

/// Where a mark is drawn, which for bars is not where its value lies.
struct Spot {
  double x = 0;
  double bottom = 0;
};

/// With as many ticks as have room for their labels along `length`.
Scale uncrowded_scale(const std::vector<double>& values, const AxisStyle& style, double length) {
  for (int ticks = static_cast<int>(3.5 * length);; --ticks) {
    Scale scale = number_scale(values, style, ticks);
    const auto touch = [&](const Scale::Tick& left, const Scale::Tick& right) {
      const double apart = length * (scale.share(right.position) - scale.share(left.position));
      return apart < 0.06 + (text_width(left.label) + text_width(right.label)) / 2;
    };
    if (ticks == 2 || std::ranges::adjacent_find(scale.ticks, touch) == scale.ticks.end()) return scale;
  }
}

/// Sets the style's unit, and returns the label that has it.
std::string choose_unit(const std::string& label, const std::vector<double>& values, AxisStyle& style) {
  double largest = 0;
  double smallest = HUGE_VAL;
  for (const double value : style.range ? std::vector{style.range->low, style.range->high} : values) {
    if (std::isinf(value)) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
  }
  // A logarithmic axis gives its small values as much room as its large ones.
  const Unit unit =
      unit_for(label, style.log && largest > 0 ? std::max(largest / 2, std::sqrt(largest * smallest)) : largest);
  style.unit = unit.size;
  return unit.label;
}

double widest(const std::vector<std::string>& lines) {
  return lines.empty() ? 0 : text_width(std::ranges::max(lines, {}, text_width));
}

class Drawing {
 public:
  explicit Drawing(const Plot& plot)
      : plot_(plot), style_(plot), width_(plot.wide ? page_width : column_width), legend_(0, 0) {
    choose_scales();
    lay_out();
  }

  PlotFiles files() {
    data_ = "layer,position,y,low,high,error_percent,x,series,source\n";
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      draw_ours(i);
    }
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      draw_published(i, false);
      draw_published(i, true);
    }
    return {data_, script()};
  }

 private:
  double bar_width() const {
    return plot_.kind == PlotKind::stacked ? 0.7 : 0.76 / static_cast<double>(plot_.series.size());
  }

  Spot spot_of(std::size_t series, const Mark& mark) const {
    Spot spot{x_.position(mark.x), y_.log ? y_.low : 0};
    if (plot_.kind == PlotKind::bars) spot.x += (series + 0.5 - 0.5 * plot_.series.size()) * bar_width();
    for (std::size_t below = 0; below < series && plot_.kind == PlotKind::stacked; ++below) {
      const std::vector<Mark>& marks = plot_.series[below].ours;
      if (const auto same = std::ranges::find(marks, mark.x, &Mark::x); same != marks.end()) spot.bottom += same->y;
    }
    return spot;
  }

  void choose_scales() {
    std::vector<double> xs;
    std::vector<double> ys;
    std::vector<double> errors;
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      for (const auto* marks : {&plot_.series[i].ours, &plot_.series[i].published}) {
        for (const Mark& mark : *marks) {
          const bool is_stacked = plot_.kind == PlotKind::stacked;
          const double margin = is_stacked ? 0 : mark.margin.value_or(0);
          xs.push_back(mark.x);
          ys.push_back(std::min(mark.y + margin, plot_.y_ceiling) + (is_stacked ? spot_of(i, mark).bottom : 0));
          ys.push_back(mark.y > 0 && mark.y <= margin ? mark.y : mark.y - margin);
          if (plot_.log_y && plot_.has_bars()) ys.push_back(mark.y / 2);
          if (mark.error) errors.push_back(100 * *mark.error);
        }
      }
    }
    AxisStyle across{.log = plot_.log_x, .most_empty = 0.25, .range = plot_.x_range};
    AxisStyle up{.log = plot_.log_y, .from_zero = plot_.has_bars(), .ceiling = plot_.y_ceiling, .range = plot_.y_range};
    x_label_ = wrapped(choose_unit(plot_.x_label, xs, across), width_ - 0.9);
    y_label_ = wrapped(choose_unit(plot_.y_label, ys, up), body_height + 0.05);
    x_ = plot_.categories.empty() ? uncrowded_scale(xs, across, width_ - 0.9) : category_scale(plot_.categories);
    y_ = number_scale(ys, up, 7);
    if (!errors.empty()) errors_ = error_scale(errors);
  }

  void lay_out() {
    double widest_tick = 0;
    for (const Scale& scale : {y_, errors_.value_or(Scale{})}) {
      for (const Scale::Tick& tick : scale.ticks) {
        widest_tick = std::max(widest_tick, text_width(tick.label));
      }
    }
    left_ = 0.16 + line_height * std::max<double>(1, y_label_.size()) + widest_tick;
    const double ticks_height = fit_x_ticks();
    caveats_ = wrapped(capitalised(plot_.caveats), (width_ - 0.25) * 8 / 6);
    bottom_ = 0.13 + ticks_height + line_height * std::max<double>(1, x_label_.size()) +
              0.1 * static_cast<double>(caveats_.size());
    fill_legend();
    height_ = bottom_ + (errors_ ? strip_height + strip_gap : 0) + body_height + legend_.height() + 0.11;
  }

  /// Wraps or slants the labels of the x axis, widens the margins for them, and returns their height.
  double fit_x_ticks() {
    std::size_t lines = 1;
    for (const Scale::Tick& tick : x_.ticks) {
      const std::vector<std::string> label = wrapped(tick.label, tick_room());
      lines = std::max(lines, label.size());
      is_slanted_ = is_slanted_ || (!plot_.categories.empty() && widest(label) > tick_room());
    }
    double height = line_height * static_cast<double>(is_slanted_ ? 1 : lines);
    for (const Scale::Tick& tick : x_.ticks) {
      const double length = text_width(tick.label);
      const double along = x_.share(tick.position);
      if (is_slanted_) {
        height = std::max(height, slant * (length + line_height));
        left_ = std::clamp((slant * length + 0.08 - along * (width_ - right_)) / (1 - along), left_,
                           std::max(left_, width_ / 2));
      } else if (plot_.categories.empty()) {
        right_ = std::max(right_, length / 2 + 0.03 - (1 - along) * (width_ - left_ - right_));
      }
    }
    return height;
  }

  double tick_room() const { return 0.9 * (width_ - left_ - right_) / static_cast<double>(x_.ticks.size()); }

  void fill_legend() {
    legend_ = Legend(plot_.wide ? left_ : std::min(left_, 0.3), width_ - 0.04);
    std::set<bool> kinds;
    std::set<std::size_t> compared;
    for (std::size_t i = 0; i < plot_.series.size(); ++i) {
      const Series& series = plot_.series[i];
      for (const Mark& mark : series.published) {
        kinds.insert(mark.fitted);
        compared.insert(i);
      }
      LegendEntry entry{series.label.empty() && plot_.has_published() ? capitalised(source()) : series.label};
      if (plot_.has_bars()) entry.fill = style_.fill(i);
      if (plot_.has_lines()) entry.line = style_.line(i);
      if (style_.has_markers(i)) entry.point = style_.our_point(i);
      if (!entry.label.empty()) legend_.add(entry);
    }
    std::vector<LegendEntry> published;
    published.reserve(kinds.size());
    for (const bool fitted : kinds) {
      const std::size_t first = *compared.begin();
      published.push_back(
          {.label = fitted ? "Published (fitted)" : "Published",
           .point = style_.published_point(compared.size() == 1 ? style_.colour(first) : ink, first, fitted)});
    }
    legend_.keep_together(published);
    std::ranges::for_each(published, [&](const LegendEntry& entry) { legend_.add(entry); });
  }

  std::string source() const { return plot_.simulated ? "simulated" : "ours"; }

  /// Adds marks to the data, and returns the words that read them with these columns after the position.
  std::function<std::string(const char*)> add_layer(std::size_t series, const std::vector<Mark>& marks,
                                                    const std::string& source) {
    const int layer = ++layers_;
    for (const Mark& mark : marks) {
      const Spot spot = spot_of(series, mark);
      std::vector<Value> cells{static_cast<double>(layer), spot.x, mark.y, {}, {}, {}, mark.x,
                               plot_.series[series].label, source};
      enum Column { low = 3, high, error, x };
      if (plot_.kind == PlotKind::stacked) {
        cells[low] = spot.bottom;
        cells[high] = spot.bottom + mark.y;
      } else if (mark.margin) {
        cells[low] = mark.y - *mark.margin;
        cells[high] = std::min(mark.y + *mark.margin, plot_.y_ceiling);
      }
      if (mark.error) cells[error] = 100 * *mark.error;
      if (!plot_.categories.empty()) cells[x] = plot_.categories.at(static_cast<std::size_t>(mark.x));
      data_ += csv_line(cells);
    }
    return [layer](const char* columns) { return fmt::format("data using (x({})):{}", layer, columns); };
  }

  void draw_ours(std::size_t i) {
    const Series& series = plot_.series[i];
    const auto read = add_layer(i, series.ours, source());
    if (plot_.has_bars()) {
      const std::string ends = plot_.kind == PlotKind::stacked ? "4:5" : fmt::format("({}):3", y_.log ? y_.low : 0);
      const std::string columns = fmt::format("3:($2-{0:.4f}):($2+{0:.4f}):{1}", bar_width() / 2, ends);
      body_.push_back(fmt::format("{} with boxxyerror {}", read(columns.c_str()), style_.fill(i)));
    }
    if (plot_.has_lines()) body_.push_back(fmt::format("{} with lines {}", read("3"), style_.line(i)));
    if (plot_.kind != PlotKind::stacked &&
        std::ranges::any_of(series.ours, [](auto& mark) { return mark.margin > 0; })) {
      const std::string columns = fmt::format("3:($4 < {0} ? {0} : $4):5", y_.low);
      body_.push_back(fmt::format("{} with yerrorbars pt -1 lc rgb '{}' lw 0.7*line", read(columns.c_str()),
                                  plot_.has_bars() ? "black" : style_.colour(i)));
    }
    if (style_.has_markers(i)) body_.push_back(fmt::format("{} with points {}", read("3"), style_.our_point(i)));
  }

  void draw_published(std::size_t i, bool fitted) {
    std::vector<Mark> marks = plot_.series[i].published;
    std::erase_if(marks, [&](const Mark& mark) { return mark.fitted != fitted; });
    if (marks.empty()) return;
    const auto read = add_layer(i, marks, fitted ? "published, fitted" : "published");
    body_.push_back(fmt::format("{} with points {}", read("3"), style_.published_point(style_.colour(i), i, fitted)));
    strip_.push_back(fmt::format("{} with points {}", read("6"), style_.published_point(style_.colour(i), i, fitted)));
  }

  std::string axis_commands(char axis, const Scale& scale, bool labelled = true) const {
    std::vector<std::string> ticks;
    for (const Scale::Tick& tick : scale.ticks) {
      // gnuplot takes a tick's label for a format.
      const std::string label = labelled ? replace_all(tick.label, "%", "%%") : "";
      const std::string text =
          axis == 'y' || is_slanted_ ? gnuplot_text(label) : stacked_text(wrapped(label, tick_room()));
      ticks.push_back(fmt::format("{} {:.10g}", text, tick.position));
    }
    return fmt::format("{0}set logscale {1}\nset {1}range [{2:.10g}:{3:.10g}]\nset {1}tics {5}({4})\n",
                       scale.log ? "" : "un", axis, scale.low, scale.high, fmt::join(ticks, ", "),
                       axis == 'x' && is_slanted_ ? "rotate by 45 right offset 0.3,0 " : "");
  }

  std::string panel_commands(double bottom, double height, const std::vector<std::string>& label,
                             const std::vector<std::string>& layers) const {
    std::string text = fmt::format("set bmargin at screen {:.4f}\nset tmargin at screen {:.4f}\n", bottom / height_,
                                   (bottom + height) / height_);
    text += fmt::format("set label {} at screen {:.4f},{:.4f} center rotate by 90\n", stacked_text(label),
                        0.09 / width_, (bottom + height / 2) / height_);
    return text + fmt::format("plot {}\nunset label\nunset arrow\nunset object\n", fmt::join(layers, ", \\\n     "));
  }

  std::string diagonal_command() const {
    const double low = std::max(x_.low, y_.low);
    const double high = std::min(x_.high, y_.high);
    if (low >= high) return "";
    return fmt::format("set arrow from {0:.10g},{0:.10g} to {1:.10g},{1:.10g} {2}\n", low, high, guide_line);
  }

  std::string drawing_commands() const {
    const double below_label = 0.1 * static_cast<double>(caveats_.size());
    std::string text = fmt::format("set multiplot\nset lmargin at screen {:.4f}\nset rmargin at screen {:.4f}\n",
                                   left_ / width_, 1 - right_ / width_);
    text += legend_.commands(width_, height_);
    text += fmt::format("set label {} at screen {:.4f},{:.4f} center\n", stacked_text(x_label_),
                        (left_ + width_ - right_) / 2 / width_,
                        (below_label - 0.025 + line_height * std::max<double>(1, x_label_.size())) / height_);
    text += fmt::format("set label {} at screen {:.4f},{:.4f} right font ',9' textcolor rgb '#666666'\n",
                        stacked_text(caveats_), 1 - right_ / width_, (below_label - 0.035) / height_);
    text += axis_commands('x', x_, !errors_) + axis_commands('y', y_);
    if (plot_.diagonal) text += diagonal_command();
    text += panel_commands(bottom_ + (errors_ ? strip_height + strip_gap : 0), body_height, y_label_, body_);
    if (errors_) {
      text += axis_commands('x', x_) + axis_commands('y', *errors_);
      text += fmt::format("set arrow from graph 0, first 0 to graph 1, first 0 {}\n", guide_line);
      text += panel_commands(bottom_, strip_height, {"Error (%)"}, strip_);
    }
    return text + "unset multiplot\n";
  }

  /// In both formats the text comes out at 8 points, and its lines 9 apart.
  std::string script() const {
    constexpr const char* form =
        R"(# Draws {name}.svg and {name}.pdf from {name}.csv. Run `gnuplot {name}.gp` in this folder.
set encoding utf8
set datafile separator comma
data = '{name}.csv'
x(layer) = column('layer') == layer ? column('position') : NaN

do for [format in 'svg pdf'] {{
if (format eq 'svg') {{
  set terminal svg size {svg_width:.0f},{svg_height:.0f} dynamic font 'Arial,12' fontscale 1.333 noenhanced background 'white'
  line = 1.7; dot = 0.8
}} else {{
  set terminal pdfcairo size {width:.2f}in,{height:.2f}in font 'Arial,12' fontscale 0.5 noenhanced
  line = 1.7; dot = 0.52
}}
set output '{name}.'.format
unset key
set border 3 back lc rgb '{ink}' lw 0.6*line
set tics out nomirror scale 0.5 textcolor rgb 'black'
set xtics offset 0,0.25
set ytics offset 0.4,0
set grid ytics back lt 1 lc rgb '#E6E6E6' lw 0.4*line
set errorbars 1
set clip two
set pointintervalbox 0.001
{drawing}unset output
}}
)";
    constexpr double svg_units = 144;  // To the inch: gnuplot rounds some lengths to whole units.
    return fmt::format(form, fmt::arg("name", plot_.name), fmt::arg("width", width_), fmt::arg("height", height_),
                       fmt::arg("svg_width", svg_units * width_), fmt::arg("svg_height", svg_units * height_),
                       fmt::arg("ink", ink), fmt::arg("drawing", drawing_commands()));
  }

  const Plot& plot_;
  PlotStyle style_;
  Scale x_;
  Scale y_;
  std::optional<Scale> errors_;  ///< Of the strip below the plot.

  double width_;
  double height_ = 0;
  double left_ = 0;
  double right_ = least_right_margin;
  double bottom_ = 0;
  bool is_slanted_ = false;
  Legend legend_;
  std::vector<std::string> x_label_;
  std::vector<std::string> y_label_;
  std::vector<std::string> caveats_;

  std::string data_;
  int layers_ = 0;
  std::vector<std::string> body_;
  std::vector<std::string> strip_;
};

}  // namespace

PlotFiles gnuplot_files(const Plot& plot) { return Drawing(plot).files(); }

}  // namespace serve::detail::studies
