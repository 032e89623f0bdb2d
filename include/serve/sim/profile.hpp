#pragma once
// A device, and the engine that runs on it, as a few numbers. None belongs to a model: each is per byte, per operation,
// per layer or per sequence. docs/simulator.md gives the file format, and CostModel turns a profile into times.

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <serve/core/types.hpp>

namespace serve {

struct DeviceProfile {
  /// The rate of work that takes no time.
  static constexpr double unlimited = std::numeric_limits<double>::infinity();
  /// A rate that a profile leaves out. See with_derived_rates.
  static constexpr double unstated = 0;

  /// In bytes. The pool gets what the weights and the workspaces leave of `usable`.
  struct Memory {
    double usable = 0;
    double workspace = 0;
    double workspace_per_hidden = 0;  ///< For each unit of the model's hidden size.
    /// Set aside by an engine that loads a multimodal family's vision tower, which text never passes through.
    double vision_weights = 0;
    double vision_workspace = 0;
    double speculation_workspace = 0;  ///< Set aside only if there is a drafter.
  };

  /// In bytes a second, as the kernels achieve them.
  struct Bandwidth {
    double weights = unstated;
    double kv = unstated;
    double state = unstated;
    double activations = unstated;  ///< Norms, gates and the like, which touch each matrix's inputs and outputs.
  };

  /// In operations a second, as the kernels achieve them. A multiply-add is two.
  struct Arithmetic {
    // Matrix products, by the Form of the weights, whatever precision the kernel then multiplies in.
    double fp32 = unstated;
    double bf16 = unstated;
    double int8 = unstated;
    double int4 = unstated;
    double generic = unstated;

    double attention = unstated;
    double recurrence = unstated;  ///< DeltaNet's update of its state.
    /// The share of the shorter of streaming and multiplying that the longer one hides. 1 is the plain roofline.
    double overlap = 1;
    Tokens tile_rows = 1;  ///< A product costs as if its rows were padded to a multiple of this.
  };

  /// In seconds.
  struct Host {
    double step = 0;
    double layer = 0;       ///< For each layer: launches and barriers.
    double sequence = 0;    ///< For each sequence in the step.
    double logit = 0;       ///< For each logit that is sampled from.
    double compaction = 0;  ///< For each byte of keys and values that token retention reads or writes.
  };

  /// What one engine pays in a step that holds prefill.
  struct Quirks {
    double prefill_layer = 0;  ///< Seconds for each layer, as such a step is no single CUDA graph.
    double mixed_state = 0;    ///< Seconds for each state byte of a decoding sequence, sent through prefill's kernels.
  };

  std::string name;
  std::string description;
  bool calibrated = false;  ///< Fitted to measured steps, and not taken from a data sheet.

  // What `sim` uses where the user says nothing.
  bool vllm_layout = false;
  std::optional<Tokens> max_model_len;

  /// If set, every step takes exactly this long, and an idle engine goes on stepping, so that step n is second n.
  std::optional<Duration> fixed_step;
  /// The next step is planned while this one runs, so an arrival is seen one step late.
  bool plans_ahead = false;
  /// From a request's being sent to the scheduler's seeing it.
  Duration request_latency{};
  /// The front end's work on each request, on top of that. Requests that are sent together all wait for all of it.
  Duration request_intake{};

  Memory memory;
  Bandwidth bandwidth;
  Arithmetic arithmetic;
  Host host;
  Quirks quirks;

  bool has_derived_rates = false;
};

/// Fills in each unstated rate from the weights' bandwidth or the products' rate, by the rules in docs/simulator.md.
/// Where a profile states neither, the rates stay unstated, and CostModel refuses it.
DeviceProfile with_derived_rates(DeviceProfile profile);

/// A shipped profile by name, or a file.
DeviceProfile load_profile(const std::string& name_or_path);

/// The names of the shipped profiles.
std::vector<std::string> profile_names();

/// Reads a profile's text, and derives the rates that it leaves out. `file` is for messages, and its stem is the name
/// if the text gives none.
DeviceProfile parse_profile(std::string_view text, const std::string& file);

/// A commented file that parse_profile reads back, to nine significant digits.
std::string to_toml(const DeviceProfile& profile);

/// Every setting under its key in a file, such as {"bandwidth.weights_gb_per_s", "483"}, for a result's provenance.
std::vector<std::pair<std::string, std::string>> settings_of(const DeviceProfile& profile);
/// The reverse. `place` is for messages.
DeviceProfile profile_from(const std::vector<std::pair<std::string, std::string>>& settings, const std::string& place);

}  // namespace serve
