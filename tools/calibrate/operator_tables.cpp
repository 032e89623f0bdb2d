// Each row of an operator table, as the part of the cost model that has to predict it.

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include <serve/model/model.hpp>
#include <serve/policies/quant/kv_fp8.hpp>
#include <serve/sim/operators.hpp>

#include "src/support/files.hpp"
#include "src/support/words.hpp"
#include "tools/calibrate/operator_fit.hpp"
#include "tools/study/plan/table.hpp"

namespace serve::detail {
namespace {

using Rows = std::vector<TimedOperator>;

class Cells {
 public:
  Cells(const studies::Table& table, std::size_t row, studies::Origin origin)
      : table_(&table), row_(row), origin_(std::move(origin)) {}

  std::string text(const std::string& column) const { return lower_case(studies::text_of(table_->at(row_, column))); }
  int size(const std::string& column, int least = 1) const { return static_cast<int>(within(column, least, 1 << 30)); }
  Duration latency() const { return Duration{1e-6 * within("latency_us", 1e-3, 1e12)}; }
  [[noreturn]] void refuse(std::string_view cause) const { origin_.refuse(cause); }

 private:
  double within(const std::string& column, double least, double most) const {
    const std::optional<double> value = studies::number_in(table_->at(row_, column));
    if (!value || *value < least || *value > most)
      refuse(fmt::format("{} must be a number from {} to {}", column, least, most));
    return *value;
  }

  const studies::Table* table_;
  std::size_t row_;
  studies::Origin origin_;
};

struct Dtype {
  std::string_view name;
  Form form;
  NativeFormat native;
  double bits;
};

/// `w4a16` kernels unpack their weights, whatever the hardware could do.
constexpr Dtype dtypes[] = {
    {"bfloat16", Form::bf16, NativeFormat::none, 16}, {"float16", Form::bf16, NativeFormat::none, 16},
    {"fp8", Form::fp8, NativeFormat::fp8, 8},         {"fp8_block", Form::fp8, NativeFormat::fp8_block, 8},
    {"nvfp4", Form::table4, NativeFormat::fp4, 4.5},  {"w4a16_mxfp4", Form::table4, NativeFormat::none, 4.25},
    {"w4a16", Form::int4, NativeFormat::none, 4.25}};

const Dtype& dtype_in(const Cells& row, const std::string& column) {
  const Dtype* found = std::ranges::find(dtypes, row.text(column), &Dtype::name);
  if (found != std::end(dtypes)) return *found;
  std::vector<std::string> names(std::size(dtypes));
  std::ranges::transform(dtypes, names.begin(), &Dtype::name);
  row.refuse(unknown_name(column, row.text(column), names));
}

void add_matrix(const Dtype& dtype, double outputs, double inputs, Matrices& matrices) {
  const double weights = outputs * inputs;
  const double unpacking = dtype.bits < 16 ? weights * CodecCost{}.decode : 0;
  matrices.add({dtype.form, dtype.native, weights, unpacking, 1, inputs}, weights * dtype.bits / 8);
}

template <class Time, class Demand, class... Load>
Duration time_of(const DeviceProfile& profile, const Demand& demand, const Load&... load) {
  StepCost cost;
  Time(profile, demand).add(load..., cost);
  return cost.total();
}

TimedOperator timed_product(const Dtype& dtype, double outputs, double inputs, Tokens rows, Duration measured) {
  Matrices matrix;
  add_matrix(dtype, outputs, inputs, matrix);
  return {[=](const DeviceProfile& profile) { return time_of<ProductTime>(profile, matrix, rows); }, measured};
}

ModelDemand one_layer(const Mixer& mixer, const Cells& row, bool has_kv_dtype = true) {
  CodecTable codecs;
  if (has_kv_dtype && dtype_in(row, "kv_dtype").bits < 16) KvFp8{}.choose(codecs);
  return ModelDemand::of({.hidden = 1, .vocabulary = 1, .layers = {{mixer, MlpShape{1}}}}, codecs);
}

/// `batch` sequences, each with `count` new tokens after `start`.
AttentionLoad attention_load(Tokens batch, Tokens start, Tokens count, Tokens window) {
  StepLoad one{.window = window > 0 ? window : start + count};
  one.add(start, count, true);
  return {batch * one.window_context, batch * one.window_decode_pairs, batch * one.window_prefill_pairs,
          batch * one.decodes, batch * one.prefill_tokens};
}

AttentionLoad attention_load(const Cells& row, bool decodes, Tokens window) {
  constexpr Tokens largest = 1 << 24;
  const Tokens batch = row.size("batch");
  const Tokens length = row.size(decodes ? "context" : "tokens");
  if (length > largest || batch > largest / 1024) row.refuse("the batch is larger than any that a GPU holds");
  return attention_load(batch, decodes ? length - 1 : 0, decodes ? 1 : length, window);
}

void read_gemm(std::span<const Cells> table, Rows& rows) {
  std::map<std::string, Duration> quickest;
  for (const Cells& row : table) {
    Duration& least = quickest.try_emplace(row.text("dtype"), forever).first->second;
    least = std::min(least, row.latency());
  }
  for (const Cells& row : table) {
    // No kernel takes this long for the smallest matrix. Such a series was timed with its launch from Python.
    const Duration floor = quickest.at(row.text("dtype"));
    const bool is_launch = floor > Duration{50e-6} && row.latency() < 3 * floor;
    const bool is_in_no_model = std::min(row.size("n"), row.size("k")) < 1024;
    if (is_launch || is_in_no_model) continue;
    rows.push_back(timed_product(dtype_in(row, "dtype"), row.size("n"), row.size("k"), row.size("m"), row.latency()));
    // Only these show the bandwidth, the rate and their overlap with nothing mixed in, and the rest builds on those.
    if (dtype_in(row, "dtype").bits == 16) rows.back().worth = 20;
  }
}

template <bool decodes>
void read_attention(std::span<const Cells> table, Rows& rows) {
  for (const Cells& row : table) {
    if (std::max({row.size("q_heads"), row.size("kv_heads"), row.size("head_dim")}) > 4096)
      row.refuse("no layer is so wide");
    const AttentionShape shape{row.size("q_heads"), row.size("kv_heads"), row.size("head_dim")};
    const AttentionDemand demand = one_layer(shape, row).full;
    const AttentionLoad load = attention_load(row, decodes, row.size("window", 0));
    rows.push_back(
        {[=](const DeviceProfile& profile) { return time_of<AttentionTime>(profile, demand, load); }, row.latency()});
  }
}

/// DeepSeek-V3's whole module, with its projections.
template <bool decodes>
void read_latent_attention(std::span<const Cells> table, Rows& rows) {
  const ModelShape deepseek = open_model_shape("deepseek-v3").shape;
  for (const Cells& row : table) {
    auto shape = std::get<LatentAttentionShape>(deepseek.layers.front().mixer);
    if (row.size("heads") > shape.heads) row.refuse(fmt::format("the module has {} heads", shape.heads));
    shape.heads = row.size("heads");
    Matrices projections;
    for (const LayerTensor& tensor : shape.weights(deepseek.hidden)) {
      if (tensor.role)
        add_matrix(dtype_in(row, "dtype"), static_cast<double>(tensor.dims[0]), static_cast<double>(tensor.dims[1]),
                   projections);
    }
    const AttentionDemand demand = one_layer(shape, row).full;
    const AttentionLoad load = attention_load(row, decodes, 0);
    const auto predicted = [=](const DeviceProfile& profile) {
      return time_of<ProductTime>(profile, projections, load.decodes + load.prefill_tokens) +
             time_of<AttentionTime>(profile, demand, load);
    };
    rows.push_back({predicted, row.latency()});
  }
}

void read_moe(std::span<const Cells> table, Rows& rows) {
  for (const Cells& row : table) {
    ExpertsDemand demand{.layers = 1,
                         .experts = row.size("experts"),
                         .active = row.size("topk"),
                         .hidden = row.size("hidden"),
                         .intermediate = static_cast<int>(ceil_div(row.size("intermediate"), row.size("tp"))),
                         .gpus = row.size("ep")};
    if (std::max(demand.active, demand.gpus) > demand.experts) row.refuse("topk and ep cannot exceed the experts");
    const double width = 3.0 * demand.experts * row.size("intermediate") / row.size("tp") / demand.gpus;
    add_matrix(dtype_in(row, "dtype"), width, demand.hidden, demand.matrices);
    const Tokens tokens = row.size("tokens");
    const double each = static_cast<double>(tokens) * demand.active / demand.experts;
    const bool is_balanced = row.text("routing") == "balanced";
    const auto predicted = [=](const DeviceProfile& profile) {
      const ExpertUse use =
          is_balanced ? ExpertUse{std::min(1.0, each), each} : ExpertUse::expected(demand, tokens, profile.expert_skew);
      return time_of<ExpertsTime>(profile, demand, use);
    };
    rows.push_back({predicted, row.latency()});
  }
}

/// A layer is two of the table's rows: the convolution and the recurrence.
void read_delta_net(std::span<const Cells> table, Rows& rows) {
  std::map<std::tuple<std::string, int, int, int, int>, std::vector<const Cells*>> layers;
  for (const Cells& row : table) {
    if (std::max(row.size("k_heads"), row.size("v_heads")) > 4096) row.refuse("no layer is so wide");
    layers[{row.text("phase"), row.size("k_heads"), row.size("v_heads"), row.size("batch"), row.size("tokens")}]
        .push_back(&row);
  }
  for (const auto& [key, kernels] : layers) {
    if (kernels.size() != 2) continue;
    const auto& [phase, key_heads, value_heads, batch, tokens] = key;
    const StateDemand demand = one_layer(DeltaNetShape{key_heads, value_heads, 128, 128, 4}, *kernels[0], false).state;
    const std::int64_t visits = batch;
    const Tokens prefill = phase == "prefill" ? visits * tokens : 0;
    rows.push_back({[=](const DeviceProfile& profile) { return time_of<StateTime>(profile, demand, visits, prefill); },
                    kernels[0]->latency() + kernels[1]->latency()});
  }
}

/// Within a step an all-reduce is part of a graph. Smaller and larger ones than a step has are left out.
void read_all_reduce(std::span<const Cells> table, Rows& rows) {
  for (const Cells& row : table) {
    const int bytes = row.size("bytes");
    const int gpus = row.size("gpus", 2);
    if (row.text("mode") != "graph" || bytes < (8 << 10) || bytes > (256 << 20)) continue;
    if (gpus > Hardware::Interconnect::sizes.back()) row.refuse("a node has at most 8 GPUs");
    rows.push_back(
        {[=](const DeviceProfile& profile) { return AllReduceTime(profile, gpus).of(bytes); }, row.latency(), gpus});
  }
}

ModelShape shard_named_in(const Cells& row) {
  for (const std::string& name : built_in_models()) {
    if (row.text("model").starts_with(name)) return shard_of(open_model_shape(name).shape, {row.size("tp")});
  }
  row.refuse(unknown_name("model", row.text("model"), built_in_models()));
}

/// A dense layer's projections, and the sum of its other kernels. That sum counts only where it is bound by memory,
/// since engines fuse those kernels and so launch fewer than were timed.
void read_layer_ops(std::span<const Cells> table, Rows& rows) {
  static const std::map<std::string, int> uses{
      {"add", 2},       {"layernorm", 2},  {"input_layernorm", 1}, {"post_attention_layernorm", 1},
      {"attn_rope", 1}, {"rotary_emb", 1}, {"qk_norm", 1},         {"mlp_act", 1},
      {"act_fn", 1}};
  constexpr int least_tokens = 512;
  std::map<std::pair<std::string, int>, ModelShape> shards;
  std::map<std::pair<const ModelShape*, int>, std::size_t> sums;
  for (const Cells& row : table) {
    const auto [known, is_new] = shards.try_emplace({row.text("model"), row.size("tp")});
    if (is_new) known->second = shard_named_in(row);
    const ModelShape& shard = known->second;
    if (shard.has_experts()) continue;
    const int hidden = shard.hidden;
    const int query = shard.attention().query_width();
    const std::map<std::string, std::pair<int, int>> products{
        {"qkv_proj", {query + 2 * shard.attention().kv_width(), hidden}},
        {"o_proj", {hidden, query}},
        {"gate_up_proj", {2 * shard.mlp().intermediate, hidden}},
        {"down_proj", {hidden, shard.mlp().intermediate}}};
    const std::string op = row.text("op");
    const int tokens = row.size("tokens");
    if (const auto dims = products.find(op); dims != products.end()) {
      rows.push_back(timed_product(dtypes[0], dims->second.first, dims->second.second, tokens, row.latency()));
    }
    if (!uses.contains(op) || tokens < least_tokens) continue;
    const auto [sum, is_first] = sums.try_emplace({&shard, tokens}, rows.size());
    if (is_first) {
      const ModelDemand demand = ModelDemand::of(shard, {});
      const double bytes = 2 * demand.row_values / demand.layers * tokens;
      rows.push_back({[=](const DeviceProfile& profile) {
        return Duration{profile.kernels.pointwise + bytes / profile.bandwidth.activations};
      }});
    }
    rows[sum->second].measured += uses.at(op) * row.latency();
  }
}

struct TableKind {
  const char* name;
  const char* columns;
  void (*read)(std::span<const Cells>, Rows&);
};

constexpr TableKind table_kinds[] = {
    {"gemm", "dtype,n,k,m", read_gemm},
    {"attention_decode", "kv_dtype,q_heads,kv_heads,head_dim,window,batch,context", read_attention<true>},
    {"attention_prefill", "kv_dtype,q_heads,kv_heads,head_dim,window,batch,tokens", read_attention<false>},
    {"mla_decode", "dtype,kv_dtype,heads,batch,context", read_latent_attention<true>},
    {"mla_prefill", "dtype,kv_dtype,heads,batch,tokens", read_latent_attention<false>},
    {"moe", "dtype,hidden,intermediate,experts,topk,tp,ep,routing,tokens", read_moe},
    {"gated_delta_net", "phase,k_heads,v_heads,batch,tokens", read_delta_net},
    {"all_reduce", "mode,gpus,bytes", read_all_reduce},
    {"layer_ops", "model,tp,op,tokens", read_layer_ops}};

}  // namespace

std::vector<OperatorTable> read_operator_tables(const std::filesystem::path& folder) {
  std::vector<OperatorTable> tables;
  std::string names;
  for (const TableKind& kind : table_kinds) {
    const std::filesystem::path file = folder / (std::string(kind.name) + ".csv");
    names += (names.empty() ? "" : ", ") + file.filename().string();
    if (std::error_code ignored; !std::filesystem::exists(file, ignored)) continue;
    const studies::PublishedTable table = studies::read_published_table(
        read_text(file, studies::max_published_size), {file, 1}, split(std::string(kind.columns) + ",latency_us", ','));
    std::vector<Cells> cells;
    cells.reserve(table.lines.size());
    for (std::size_t row = 0; row < table.lines.size(); ++row) {
      cells.emplace_back(table.values, row, studies::Origin{file, table.lines[row]});
    }
    Rows rows;
    kind.read(cells, rows);
    if (rows.size() < min_calibration_steps) {
      throw InputError(fmt::format(
          "{}: a table needs {} rows that count, and this has {}; `servelab keys measurements` says which do",
          file.string(), min_calibration_steps, rows.size()));
    }
    tables.push_back({kind.name, std::move(rows)});
  }
  if (tables.empty()) throw InputError(fmt::format("{} is no folder with any of {}", folder.string(), names));
  return tables;
}

}  // namespace serve::detail
