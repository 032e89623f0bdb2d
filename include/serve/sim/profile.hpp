#pragma once
// Hardware, and the runtime that serves on it, as a few numbers. None belongs to a model: each is per byte, per
// operation, per kernel or per sequence. `servelab keys profile` gives the file format, and CostModel turns a profile
// into times.

#include <array>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <serve/core/types.hpp>
#include <serve/engine/options.hpp>

namespace serve {

/// The measured error of one class of serving runs, none of which the fit that predicted it had seen.
struct ValidatedClass {
  std::string hardware;
  bool experts = false;
  std::int64_t runs = 0;
  std::int64_t gpus = 1;  ///< The most that any of them had.
  // Mean sizes of the relative errors. Unset where no run measured the figure.
  std::optional<double> throughput;
  std::optional<double> ttft;
  std::optional<double> tpot;
};

/// What a device can do, whatever runs on it.
struct Hardware {
  /// The rate of work that takes no time.
  static constexpr double unlimited = std::numeric_limits<double>::infinity();
  /// A rate that a profile leaves out. See with_derived_rates.
  static constexpr double unstated = 0;

  /// In bytes a second, as the kernels achieve them.
  struct Bandwidth {
    double weights = unstated;
    double kv = unstated;
    double fp8_kv = unstated;  ///< With its conversion. If unstated, FP8 is charged as any codec is.
    double state = unstated;
    double activations = unstated;  ///< Norms, gates and the like, which touch each matrix's inputs and outputs.
    double experts = unstated;
    double compaction = unstated;  ///< Keys and values that KV eviction reads or writes.
  };

  /// In operations a second, as the kernels achieve them. A multiply-add is two.
  struct Arithmetic {
    // Matrix products, by the Form of the weights, whatever precision the kernel then multiplies in.
    double fp32 = unstated;
    double bf16 = unstated;
    double int8 = unstated;
    double int4 = unstated;
    double generic = unstated;
    // By NativeFormat. Unstated where the tensor cores lack it: such weights then go by their Form, and are unpacked.
    double fp8 = unstated;
    double fp8_block = unstated;
    double fp4 = unstated;

    double attention = unstated;
    double recurrence = unstated;     ///< DeltaNet's update of its state.
    double scoring = unstated;        ///< A KV eviction policy's.
    double codec = unstated;          ///< The operations of a CodecCost, for keys, values and states in a packed form.
    double generic_codec = unstated;  ///< The same in a codec's own `encode` and `decode`.
    double unpacking = unstated;      ///< The same for weights.
    /// The share of the shorter of streaming and computing that the longer one hides. 1 is the plain roofline.
    double overlap = 1;
    Tokens tile_rows = 1;                      ///< A product costs as if its rows were padded to a multiple of this.
    std::optional<Tokens> unpacked_tile_rows;  ///< For weights that have to be unpacked, if it differs.
    double expert_overlap = 1;
    double expert_share = 1;      ///< Of a product's rate, that which a mixture's grouped products reach.
    double expert_tile_rows = 1;  ///< Each expert's rows are padded likewise.
    /// Experts in 4 bits are stored with their hidden and intermediate sizes padded to multiples of these.
    std::array<double, 2> expert_padding{1, 1};
  };

  /// Seconds that no rate accounts for.
  struct Kernels {
    // For each call, however small.
    double product = 0;
    double rounding = 0;  ///< Of a product's inputs to FP8 or FP4.
    double attention = 0;
    double recurrence = 0;
    double experts = 0;
    double pointwise = 0;  ///< All of a layer's norms, rotation and activation.
    // For each value.
    double rounded_input = 0;
    double routed_input = 0;   ///< Sent to one expert, and summed back.
    double prefill_query = 0;  ///< Setting up its tile, and writing its key and value.
    double softmax = 0;        ///< For each query-key pair of a head in a prefill.
  };

  /// An all-reduce among the GPUs of one node, in seconds: latency + ramp x sqrt(bytes / MiB) + bytes / bandwidth.
  struct Interconnect {
    static constexpr std::array<int, 3> sizes{2, 4, 8};  ///< In GPUs. Any other takes the figures of the next.

    std::array<double, 3> latency{};
    std::array<double, 3> ramp{};
    std::array<double, 3> bandwidth{};  ///< Unstated for a device that stands alone.
  };

  std::string hardware;  ///< Its name, by which a runtime's errors are looked up.
  /// In bytes: 90% of a GPU's memory. The pool gets what the weights and the workspaces leave of a share of that
  /// memory.
  double usable_memory = 0;
  Bandwidth bandwidth;
  Arithmetic arithmetic;
  Kernels kernels;
  Interconnect interconnect;
  LinkRates links;

  static constexpr double usable_share = 0.9;
  double total_memory() const { return usable_memory / usable_share; }
};

/// A serving engine's defaults and costs, whatever it runs on.
struct Runtime {
  /// What `--gpu-memory-utilization` is a share of.
  enum class Share {
    device,            ///< For the weights, the workspaces and the pool, as in vLLM.
    weights_and_pool,  ///< The workspaces are to fit in the rest, as in SGLang.
    free_memory,       ///< For the pool, of what the weights and workspaces leave, as in TensorRT-LLM.
  };

  /// Defaults that go by the device's memory: each holds from so many bytes on.
  struct Limits {
    std::vector<double> from{0};
    std::vector<double> max_num_seqs{256};
    std::vector<double> max_num_batched_tokens{2048};
    std::string least_on;  ///< Hardware that gets the first, whatever its memory.
  };

  /// In bytes, on each GPU.
  struct Workspace {
    double fixed = 0;
    double per_hidden = 0;      ///< For each unit of the model's hidden size.
    double per_token = 0;       ///< Of the largest step; likewise the next.
    double per_activation = 0;  ///< For each value that a token has in flight in the widest layer.
    double per_logit = 0;       ///< Of the largest batch.
    double collectives = 0;     ///< Under tensor parallelism.
    /// Set aside by an engine that loads a multimodal family's vision tower, which text never passes through.
    double vision_weights = 0;
    double vision = 0;
    double speculation = 0;  ///< Set aside only if there is a drafter.
  };

  /// How many times as long its kernels take within a step as the hardware's take alone.
  struct Slowdown {
    double weights = 1;
    double products = 1;
    double narrow_products = 1;    ///< In FP8 or FP4.
    double block_products = 1;     ///< In FP8 with a scale a block; on top of the last.
    double unpacked_products = 1;  ///< Of weights that have to be unpacked.
    double unpacking = 1;
    double exposure = 1;  ///< Of the part of streaming or computing that the other does not hide.
    double rounding = 1;
    double expert_weights = 1;
    double expert_products = 1;
    double expert_exposure = 1;
    double kv = 1;
    double attention = 1;
    double state = 1;
    double activations = 1;
    double launches = 1;  ///< Kernels' fixed times.
    double expert_launches = 1;
    double collective_latency = 1;
    double collectives = 1;
  };

  /// In seconds.
  struct Host {
    double step = 0;
    double layer = 0;        ///< For each layer: launches and barriers.
    double sequence = 0;     ///< For each sequence in the step.
    double logit = 0;        ///< For each logit that is sampled from.
    double logit_bytes = 0;  ///< The same as bytes of activations, so that it suits any hardware.
    // Scheduling, and preparing the batch. Asynchronous scheduling hides it behind the device's work.
    double planning = 0;
    double planning_sequence = 0;
    /// A step that holds prefill is not one CUDA graph, so it lasts at least this long a layer, however fast the GPU.
    double eager_layer = 0;
    double eager_experts = 0;     ///< More, for a layer that has experts.
    double eager_all_reduce = 0;  ///< More, for each of these.
    /// Up to this many tokens such a step is captured in pieces, and only attention is launched from the host.
    double graph_tokens = 0;
    double piecewise_layer = 0;  ///< Which then takes the place of the three above.
  };

  /// What one engine pays in a step that holds prefill.
  struct Quirks {
    double prefill_layer = 0;    ///< Seconds for each layer.
    double prefill_experts = 0;  ///< More, for a layer that has experts.
    double mixed_state = 0;  ///< Seconds for each state byte of a decoding sequence, sent through prefill's kernels.
    bool on_drafts = true;   ///< Whether verifying draft tokens counts as prefill.
  };

  std::string runtime;  ///< Its name. Empty for the lean engine of a bare device.

  // What `sim` uses where the user says nothing.
  PoolLayout pool_layout = PoolLayout::native;
  std::string scheduler = "vllm-v1";
  std::string setting;  ///< See SimulatedRuntime.
  Limits limits;
  std::optional<Tokens> max_model_len;
  Share share_of = Share::device;
  double share = Hardware::usable_share;

  /// If set, every step takes exactly this long, and an idle engine goes on stepping, so that step n is second n.
  std::optional<Duration> fixed_step;
  /// The next step is planned while this one runs, so an arrival is seen one step late.
  bool plans_ahead = false;
  bool async_scheduling = false;  ///< That, and endings are seen late too.

  /// The front end, in seconds.
  struct FrontEnd {
    double latency = 0;  ///< From a request's being sent to the scheduler's seeing it.
    double intake = 0;   ///< Work on each request, for all of which those that are sent together wait.
    double request = 0;  ///< Work on each request, done in turn; likewise the next.
    double prompt_token = 0;
  };

  FrontEnd front_end;
  Workspace workspace;
  Slowdown slowdown;
  Host host;
  Quirks quirks;
  /// How unevenly a mixture's router chooses: the variance of the experts' popularity, whose mean is 1.
  double expert_skew = 0;
  std::vector<ValidatedClass> validated;
};

struct DeviceProfile : Hardware, Runtime {
  std::string name;
  std::string description;
  bool calibrated = false;  ///< Fitted to measurements, and not taken from a data sheet.
  bool has_derived_rates = false;
};

/// Fills in each unstated rate from the weights' bandwidth or the products' rate, by the rules of `keys profile`.
/// Where a profile states neither, the rates stay unstated, and CostModel refuses it.
DeviceProfile with_derived_rates(DeviceProfile profile);

/// The hardware of one profile under the runtime of another.
DeviceProfile with_runtime(DeviceProfile hardware, const DeviceProfile& runtime);
/// The same by a name or a file. A profile that has been fitted under the runtime of that name keeps its own.
DeviceProfile with_runtime_named(DeviceProfile profile, const std::string& name_or_path);

/// A shipped profile by name, a pair such as `h100-vllm`, or a file.
DeviceProfile load_profile(const std::string& name_or_path);
/// A shipped runtime by name, which has no hardware; or any profile.
DeviceProfile load_runtime(const std::string& name_or_path);

/// The names of the shipped profiles, without the pairs; and those of the runtimes.
std::vector<std::string> profile_names();
std::vector<std::string> runtime_names();
/// Whether it names a shipped profile, runtime or pair, and so is no file.
bool is_shipped_profile(const std::string& name);

/// Which sections a file has.
enum class ProfilePart { whole, runtime };

/// Reads a profile's text, and derives the rates that it leaves out. `file` is for messages, and its stem is the name
/// if the text gives none.
DeviceProfile parse_profile(std::string_view text, const std::string& file, ProfilePart part = ProfilePart::whole);

/// A commented file that parse_profile reads back, to nine significant digits. It leaves out what is at its default.
std::string to_toml(const DeviceProfile& profile, ProfilePart part = ProfilePart::whole);

/// Every setting under its key in a file, such as {"bandwidth.weights_gb_per_s", "483"}, for a result's provenance.
std::vector<std::pair<std::string, std::string>> settings_of(const DeviceProfile& profile);
/// The reverse. Settings without a `version` are of version 1. `place` is for messages.
DeviceProfile profile_from(const std::vector<std::pair<std::string, std::string>>& settings, const std::string& place);

}  // namespace serve
