#include "src/sim/profile_keys.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

/// A file's unit in the profile's, and the values that a file may give.
struct Unit {
  double size = 1;
  Bounds bounds;
};

constexpr Bounds any_rate{.low = 1e-9};
constexpr Bounds any_amount{.high = 1e9};
constexpr Unit plain{1, any_amount};
constexpr Unit count{1, {1, 1e9}};
constexpr Unit factor{1, {1e-3, 1e3}};
constexpr Unit gib{0x1p30, any_amount};
constexpr Unit kib{0x1p10, any_amount};
constexpr Unit gb_per_s{1e9, any_rate};
constexpr Unit tops{1e12, any_rate};
constexpr Unit ms{1e-3, any_amount};
constexpr Unit us{1e-6, any_amount};
constexpr Unit ps{1e-12, any_amount};

std::string spell(double value) { return fmt::format("{:.9g}", value); }

constexpr std::array<std::pair<const char*, std::optional<double> ValidatedClass::*>, 3> validated_errors{
    {{"throughput", &ValidatedClass::throughput}, {"ttft", &ValidatedClass::ttft}, {"tpot", &ValidatedClass::tpot}}};

ValidatedClass read_class(const toml::table& table) {
  check_keys(table, {"hardware", "experts", "runs", "gpus", "throughput", "ttft", "tpot"});
  const auto required = [&](const char* key) -> const toml::node& {
    if (table.get(key) == nullptr) fail_at(table, fmt::format("a class of runs needs {}", key));
    return *table.get(key);
  };
  ValidatedClass runs{.hardware = toml_string(required("hardware"), "hardware"),
                      .experts = toml_truth(required("experts"), "experts"),
                      .runs = toml_whole(required("runs"), "runs", count.bounds)};
  if (const toml::node* gpus = table.get("gpus")) runs.gpus = toml_whole(*gpus, "gpus", count.bounds);
  for (const auto& [key, error] : validated_errors) {
    if (const toml::node* node = table.get(key)) runs.*error = toml_real(*node, key, any_amount);
  }
  return runs;
}

std::string spell(const ValidatedClass& runs) {
  std::string text =
      fmt::format("{{ hardware = {}, experts = {}, runs = {}", toml_quoted(runs.hardware), runs.experts, runs.runs);
  if (runs.gpus > 1) text += fmt::format(", gpus = {}", runs.gpus);
  for (const auto& [key, member] : validated_errors) {
    if (const std::optional<double> error = runs.*member) text += fmt::format(", {} = {:.3f}", key, *error);
  }
  return text + " }";
}

const toml::array& toml_list(const toml::node& node, const std::string& path) {
  if (!node.is_array()) fail_at(node, fmt::format("{} must be a list", path));
  return *node.as_array();
}

class Keys {
 public:
  explicit Keys(DeviceProfile& profile) {
    text("name", profile.name, "by default the file's stem");
    text("description", profile.description, "for `servelab list`");
    truth("calibrated", profile.calibrated, "fitted to measurements");
    text("runtime", profile.runtime, "its name");
    of_hardware_ = true;
    text("hardware", profile.hardware, "the name by which a runtime's errors are looked up");
    bandwidth(profile.bandwidth);
    arithmetic(profile.arithmetic);
    kernels(profile.kernels);
    interconnect(profile.interconnect);
    links(profile.links);
    section_ = "memory";
    real("usable_gib", profile.usable_memory, gib, "for weights, workspaces and the pool: 90% of a GPU's");
    of_hardware_ = false;
    memory(profile);
    engine(profile);
    slowdown(profile.slowdown);
    overheads(profile.host, profile.quirks);
    section_ = "experts";
    real("skew", profile.expert_skew, {1, {0, 100}}, "the variance of their popularity, whose mean is 1");
    accuracy(profile.validated);
  }

  std::vector<ProfileKey> all() && { return std::move(keys_); }

 private:
  using Value = std::optional<std::string>;

  void bandwidth(Hardware::Bandwidth& bandwidth) {
    section_ = "bandwidth";
    real("weights_gb_per_s", bandwidth.weights, gb_per_s, "in 10^9 bytes a second");
    real("kv_gb_per_s", bandwidth.kv, gb_per_s, "keys and values");
    real("fp8_kv_gb_per_s", bandwidth.fp8_kv, gb_per_s, "the same in FP8");
    real("state_gb_per_s", bandwidth.state, gb_per_s, "a state is read and written once a step");
    real("activations_gb_per_s", bandwidth.activations, gb_per_s, "each matrix's inputs and outputs, at 2 bytes");
    real("experts_gb_per_s", bandwidth.experts, gb_per_s, "the experts' weights");
    real("compaction_gb_per_s", bandwidth.compaction, gb_per_s, "what KV eviction reads or writes");
  }

  void arithmetic(Hardware::Arithmetic& arithmetic) {
    section_ = "arithmetic";
    real("fp32_tops", arithmetic.fp32, tops, "matrix products by the weights' form, in 10^12 operations a second");
    real("bf16_tops", arithmetic.bf16, tops, "weights in 16 bits");
    real("int8_tops", arithmetic.int8, tops, "a packed form of 8 bits");
    real("int4_tops", arithmetic.int4, tops, "a packed form of 4 bits");
    real("generic_tops", arithmetic.generic, tops, "a codec that has no packed form");
    real("fp8_tops", arithmetic.fp8, tops, "weights and inputs both");
    real("fp8_block_tops", arithmetic.fp8_block, tops, "the same with a scale a block");
    real("fp4_tops", arithmetic.fp4, tops, "left out where the tensor cores lack the format, which is then unpacked");
    real("attention_tops", arithmetic.attention, tops, "query-key pairs");
    real("recurrence_tops", arithmetic.recurrence, tops, "DeltaNet's update");
    real("scoring_tops", arithmetic.scoring, tops, "of a KV eviction policy");
    real("codec_tops", arithmetic.codec, tops, "scalar operations on keys, values and states");
    real("generic_codec_tops", arithmetic.generic_codec, tops, "the same outside the kernels of a packed form");
    real("unpacking_tops", arithmetic.unpacking, tops, "the same on weights");
    real("overlap", arithmetic.overlap, {1, {0, 1}}, "of streaming and computing; 1 is the plain roofline");
    whole("tile_rows", arithmetic.tile_rows, "rows are padded to a multiple of this");
    whole("unpacked_tile_rows", arithmetic.unpacked_tile_rows, "for weights that have to be unpacked");
    real("expert_overlap", arithmetic.expert_overlap, {1, {0, 1}}, "as overlap, for experts");
    real("expert_share", arithmetic.expert_share, factor, "of a product's rate, in a mixture of experts");
    real("expert_tile_rows", arithmetic.expert_tile_rows, {1, {1e-3, 1e6}}, "as tile_rows, for experts");
    list("expert_padding", arithmetic.expert_padding, count, "of the hidden and intermediate sizes, in 4 bits");
  }

  void kernels(Hardware::Kernels& kernels) {
    section_ = "kernels";
    real("product_us", kernels.product, us, "for each call");
    real("rounding_us", kernels.rounding, us, "of inputs to FP8 or FP4");
    real("attention_us", kernels.attention, us, "for each call");
    real("recurrence_us", kernels.recurrence, us, "for each call");
    real("experts_us", kernels.experts, us, "for each call");
    real("pointwise_us", kernels.pointwise, us, "a layer's norms, rotation and activation");
    real("rounded_input_ps", kernels.rounded_input, ps, "for each value");
    real("routed_input_ps", kernels.routed_input, ps, "for each value that is sent to an expert");
    real("prefill_query_ps", kernels.prefill_query, ps, "for each value of a prefill's queries");
    real("softmax_ps", kernels.softmax, ps, "for each pair of a head in a prefill");
  }

  void interconnect(Hardware::Interconnect& links) {
    section_ = "interconnect";
    list("latency_us", links.latency, us, "of an all-reduce among 2, 4 and 8 GPUs");
    list("ramp_us", links.ramp, us, "times the root of its MiB");
    list("gb_per_s", links.bandwidth, gb_per_s, "an all-reduce takes latency + ramp + bytes over this");
  }

  void links(LinkRates& links) {
    section_ = "links";
    real("host_gb_per_s", links.host, gb_per_s, "between one GPU and the host, each way at once");
    real("host_latency_us", links.host_latency, us, "of each copy");
    real("disk_read_gb_per_s", links.disk_read, gb_per_s, "of the disk tier");
    real("disk_write_gb_per_s", links.disk_write, gb_per_s, "reads and writes take turns");
    real("disk_latency_us", links.disk_latency, us, "of each copy");
  }

  void memory(Runtime& runtime) {
    Runtime::Workspace& workspace = runtime.workspace;
    real("share", runtime.share, {1, {0.01, 1}}, "unless --gpu-memory-utilization is given");
    choice("share_of", runtime.share_of, {"device", "weights-and-pool", "free-memory"},
           "what that is a share of: device, weights-and-pool or free-memory");
    real("workspace_gib", workspace.fixed, gib, "set aside; the pool is what weights and workspaces leave");
    real("workspace_per_hidden_kib", workspace.per_hidden, kib, "for each unit of the hidden size");
    real("workspace_per_token_kib", workspace.per_token, kib, "of the largest step");
    real("workspace_per_activation", workspace.per_activation, plain, "bytes for each value of its widest layer");
    real("workspace_per_logit", workspace.per_logit, plain, "bytes, for the largest batch");
    real("collectives_workspace_gib", workspace.collectives, gib, "under tensor parallelism");
    real("vision_weights_gib", workspace.vision_weights, gib, "if the engine loads a multimodal model's vision tower");
    real("vision_workspace_gib", workspace.vision, gib, "for that tower");
    real("speculation_workspace_gib", workspace.speculation, gib, "if there is a drafter");
  }

  void engine(Runtime& runtime) {
    section_ = "engine";
    text("scheduler", runtime.scheduler, "unless --scheduler is given");
    text("setting", runtime.setting, "of that scheduler");
    choice("pool_layout", runtime.pool_layout, pool_layout_names(), "unless --pool-layout is given");
    list("limits_from_gib", runtime.limits.from, gib, "the next two go by the GPU's memory");
    list("max_num_seqs", runtime.limits.max_num_seqs, count, "unless the flag is given");
    list("max_num_batched_tokens", runtime.limits.max_num_batched_tokens, count, "unless the flag is given");
    text("least_limits_on", runtime.limits.least_on, "whatever its memory");
    whole("max_model_len", runtime.max_model_len, "unless --max-model-len is given");
    add(
        "fixed_step_ms", "every step takes exactly this long",
        [&runtime](const toml::node& node, const std::string& path) {
          runtime.fixed_step = Duration{toml_real(node, path, {1e-6, 1e9}) / 1000};
        },
        [&runtime] { return runtime.fixed_step ? spell(seconds(*runtime.fixed_step) * 1000) : Value{}; });
    truth("plans_ahead", runtime.plans_ahead, "an arrival is seen one step late");
    truth("async_scheduling", runtime.async_scheduling, "arrivals and endings are seen one step late");
    real("request_latency_ms", runtime.front_end.latency, ms, "from the client to the scheduler");
    real("request_intake_ms", runtime.front_end.intake, ms, "the front end's work on each request of a burst");
    real("request_work_ms", runtime.front_end.request, ms, "the front end's work on each request, in turn");
    real("prompt_token_us", runtime.front_end.prompt_token, us, "and on each of its tokens");
  }

  void slowdown(Runtime::Slowdown& slowdown) {
    section_ = "slowdown";
    real("weights", slowdown.weights, factor, "a time within a step, over that of the hardware's kernel alone");
    real("products", slowdown.products, factor, "in 16 bits");
    real("narrow_products", slowdown.narrow_products, factor, "in FP8 or FP4");
    real("block_products", slowdown.block_products, factor, "in FP8 with a scale a block; on top of the last");
    real("unpacked_products", slowdown.unpacked_products, factor, "of weights that have to be unpacked");
    real("unpacking", slowdown.unpacking, factor, "of weights");
    real("exposure", slowdown.exposure, factor, "of the part of streaming or computing that the other does not hide");
    real("rounding", slowdown.rounding, factor, "of inputs to FP8 or FP4");
    real("expert_weights", slowdown.expert_weights, factor, "as weights, for experts");
    real("expert_products", slowdown.expert_products, factor, "as products, for experts");
    real("expert_exposure", slowdown.expert_exposure, factor, "as exposure, for experts");
    real("kv", slowdown.kv, factor, "reading keys and values");
    real("attention", slowdown.attention, factor, "a prefill's query-key pairs");
    real("state", slowdown.state, factor, "recurrent states");
    real("activations", slowdown.activations, factor, "matrices' inputs and outputs");
    real("launches", slowdown.launches, factor, "kernels' fixed times");
    real("expert_launches", slowdown.expert_launches, factor, "the same for experts");
    real("collective_latency", slowdown.collective_latency, factor, "of an all-reduce");
    real("collectives", slowdown.collectives, factor, "the rest of an all-reduce");
  }

  void overheads(Runtime::Host& host, Runtime::Quirks& quirks) {
    section_ = "host";
    real("step_us", host.step, us, "for each step");
    real("layer_us", host.layer, us, "for each layer");
    real("sequence_us", host.sequence, us, "for each sequence in the step");
    real("logit_ps", host.logit, ps, "for each logit that is sampled from");
    real("logit_bytes", host.logit_bytes, plain, "moved for each logit that is sampled from");
    real("planning_us", host.planning, us, "asynchronous scheduling hides this and the next");
    real("planning_sequence_us", host.planning_sequence, us, "for each sequence in the step");
    real("eager_layer_us", host.eager_layer, us, "the least for each layer of a step that holds prefill");
    real("eager_experts_us", host.eager_experts, us, "more, for a layer that has experts");
    real("eager_all_reduce_us", host.eager_all_reduce, us, "more, for each");
    real("graph_tokens", host.graph_tokens, plain, "unless --max-cudagraph-capture-size is given");
    real("piecewise_layer_us", host.piecewise_layer, us, "the least for each layer of such a step within that size");
    section_ = "quirks";
    real("prefill_layer_us", quirks.prefill_layer, us, "for each layer of a step that holds prefill");
    real("prefill_experts_us", quirks.prefill_experts, us, "more, for a layer that has experts");
    real("mixed_state_ps", quirks.mixed_state, ps, "for each state byte of a sequence that decodes in such a step");
    truth("on_drafts", quirks.on_drafts, "verifying draft tokens counts as prefill");
  }

  void accuracy(std::vector<ValidatedClass>& classes) {
    section_ = "accuracy";
    const auto read = [&classes](const toml::node& node, const std::string& path) {
      for (const toml::node& entry : toml_list(node, path)) {
        classes.push_back(read_class(toml_table(entry, path)));
      }
    };
    add("validated", "held-out errors by hardware and kind of model, which results quote", read, [&classes] {
      std::string lines;
      for (const ValidatedClass& runs : classes) {
        lines += "  " + spell(runs) + ",\n";
      }
      return classes.empty() ? Value{} : "[\n" + lines + "]";
    });
  }

  ProfileKey& add(const char* name, const char* comment, decltype(ProfileKey::read) read,
                  decltype(ProfileKey::value) value) {
    return keys_.emplace_back(
        ProfileKey{section_, name, comment, std::move(read), std::move(value), false, of_hardware_});
  }

  void text(const char* name, std::string& member, const char* comment) {
    const auto read = [&member](auto& node, auto& path) { member = toml_string(node, path); };
    add(name, comment, read, [&member] { return member; }).quoted = true;
  }

  template <class Enum>
  void choice(const char* name, Enum& member, const std::vector<std::string>& words, const char* comment) {
    const auto read = [&member, words](const toml::node& node, const std::string& path) {
      const std::string word = toml_string(node, path);
      const auto found = std::ranges::find(words, word);
      if (found == words.end()) fail_at(node, unknown_name(path, word, words));
      member = static_cast<Enum>(found - words.begin());
    };
    add(name, comment, read, [&member, words] { return words[number(member)]; }).quoted = true;
  }

  void truth(const char* name, bool& member, const char* comment) {
    const auto read = [&member](auto& node, auto& path) { member = toml_truth(node, path); };
    add(name, comment, read, [&member] { return member ? "true" : "false"; });
  }

  template <class Whole>
  void whole(const char* name, Whole& member, const char* comment) {
    const auto read = [&member](auto& node, auto& path) { member = toml_whole(node, path, count.bounds); };
    add(name, comment, read, [&member] {
      const std::optional<std::int64_t> value = member;
      return value ? std::to_string(*value) : Value{};
    });
  }

  static bool is_unstated(double value, Unit unit) { return unit.bounds.low > 0 && value == Hardware::unstated; }

  void real(const char* name, double& member, Unit unit, const char* comment) {
    const auto read = [&member, unit](auto& node, auto& path) {
      member = toml_real(node, path, unit.bounds) * unit.size;
    };
    add(name, comment, read,
        [&member, unit] { return is_unstated(member, unit) ? Value{} : spell(member / unit.size); });
  }

  /// An array takes as many numbers as it has, and a vector any but none.
  template <class Numbers>
  void list(const char* name, Numbers& members, Unit unit, const char* comment) {
    const auto read = [&members, unit](const toml::node& node, const std::string& path) {
      const toml::array& given = toml_list(node, path);
      if constexpr (requires { members.resize(1); }) members.resize(std::max<std::size_t>(1, given.size()));
      if (given.size() != members.size()) fail_at(node, fmt::format("{} needs {} numbers", path, members.size()));
      for (std::size_t i = 0; i < given.size(); ++i) {
        members[i] = toml_real(given[i], path, unit.bounds) * unit.size;
      }
    };
    add(name, comment, read, [&members, unit] {
      std::vector<std::string> texts(members.size());
      std::ranges::transform(members, texts.begin(), [&](double member) { return spell(member / unit.size); });
      return is_unstated(members.front(), unit) ? Value{} : fmt::format("[{}]", fmt::join(texts, ", "));
    });
  }

  std::string section_;
  bool of_hardware_ = false;
  std::vector<ProfileKey> keys_;
};

}  // namespace

std::vector<ProfileKey> profile_keys(DeviceProfile& profile) { return Keys(profile).all(); }

}  // namespace serve::detail
