#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/sim/operators.hpp>

namespace serve {
namespace {

double rate_of(Form form, const Hardware::Arithmetic& rates) {
  switch (form) {
    case Form::fp32:
      return rates.fp32;
    case Form::bf16:
    case Form::fp16:
    case Form::fp8:
      return rates.bf16;
    case Form::int8:
      return rates.int8;
    case Form::int4:
    case Form::affine4:
    case Form::table4:
    case Form::split_table4:
      return rates.int4;
    default:
      return rates.generic;
  }
}

double rate_of(NativeFormat format, const Hardware::Arithmetic& rates) {
  return std::array{Hardware::unstated, rates.fp8, rates.fp8_block, rates.fp4}[number(format)];
}

Duration time_of(const CodecWork& work, const Hardware::Arithmetic& rates) {
  return Duration{work.packed / rates.codec + work.generic / rates.generic_codec};
}

Duration overlapped(Duration one, Duration other, double overlap) {
  return one + other - overlap * std::min(one, other);
}

double with_exposure(double overlap, double exposure) {
  return std::max(0.0, overlap + (1 - overlap) * (1 - exposure));
}

/// The longer of the two is what holds the step up, so it is charged in full.
void charge_products(Duration stream, Duration multiply, double overlap, StepCost& cost) {
  const Duration hidden = overlap * std::min(stream, multiply);
  const bool streaming_binds = stream >= multiply;
  cost[Cause::weights] += streaming_binds ? stream : stream - hidden;
  cost[Cause::arithmetic] += streaming_binds ? multiply - hidden : multiply;
}

}  // namespace

ProductTime::ProductTime(const DeviceProfile& profile, const Matrices& matrices)
    : overlap_(with_exposure(profile.arithmetic.overlap, profile.slowdown.exposure)),
      tile_rows_(profile.arithmetic.tile_rows),
      stream_(profile.slowdown.weights * matrices.bytes / profile.bandwidth.weights) {
  const Runtime::Slowdown& slowdown = profile.slowdown;
  for (const Matrices::Part& part : matrices.parts) {
    launches_ += Duration{slowdown.launches * profile.kernels.product * part.calls};
    if (const double rate = rate_of(part.native, profile.arithmetic); rate != Hardware::unstated) {
      const double by_blocks = part.native == NativeFormat::fp8_block ? slowdown.block_products : 1;
      multiply_row_ += Duration{slowdown.narrow_products * by_blocks * 2 * part.weights / rate};
      launches_ += Duration{slowdown.rounding * profile.kernels.rounding * part.calls};
      round_row_ += Duration{slowdown.rounding * profile.kernels.rounded_input * part.inputs};
    } else {
      const double factor = part.unpacking > 0 ? slowdown.unpacked_products : slowdown.products;
      multiply_row_ += Duration{factor * 2 * part.weights / rate_of(part.form, profile.arithmetic)};
      unpack_ += Duration{slowdown.unpacking * part.unpacking / profile.arithmetic.unpacking};
      if (part.unpacking > 0) tile_rows_ = profile.arithmetic.unpacked_tile_rows.value_or(tile_rows_);
    }
  }
}

void ProductTime::add(Tokens rows, StepCost& cost) const {
  if (rows == 0) return;
  const Tokens padded = tile_rows_ == 1 ? rows : ceil_div(rows, tile_rows_) * tile_rows_;
  charge_products(stream_, unpack_ + multiply_row_ * padded, overlap_, cost);
  cost[Cause::arithmetic] += round_row_ * rows;
  cost[Cause::host] += launches_;
}

ExpertUse ExpertUse::expected(const ExpertsDemand& demand, Tokens tokens, double skew) {
  const double chance = static_cast<double>(demand.active) / demand.experts;
  if (demand.active == demand.experts) return {1, static_cast<double>(tokens)};
  // The first token takes exactly its share. An expert is missed by the others as by a Poisson stream.
  const double exposure = -std::log1p(-chance) * static_cast<double>(tokens - 1);
  const double missed = (1 - chance) * std::exp(skew > 0 ? -std::log1p(skew * exposure) / skew : -exposure);
  ExpertUse use{.touched = 1 - missed, .rows = chance * static_cast<double>(tokens)};
  if (demand.gpus == 1) return use;

  // The greatest of n normal draws lies 0.56, 1.03 and 1.42 deviations above their mean, for 2, 4 and 8.
  const double gpus = demand.gpus;
  const double deviations = 0.72 * std::log(gpus);
  const double own_experts = demand.experts / gpus;
  const auto busiest = [&](double variance) {
    return std::min(gpus, 1 + deviations * std::sqrt(variance / own_experts));
  };
  return {.touched = std::min(1.0, use.touched * busiest(missed / use.touched)),
          .rows = use.rows * busiest(1 / use.rows + skew)};
}

double expert_padding(const Hardware& hardware, const ExpertsDemand& demand) {
  double weights = 0;
  for (const Matrices::Part& part : demand.matrices.parts) {
    weights += part.weights;
  }
  const bool has_four_bits = demand.matrices.bytes < 0.75 * weights;
  const auto padded = [](double size, double multiple) { return std::ceil(size / multiple) * multiple / size; };
  const auto [hidden, intermediate] = hardware.arithmetic.expert_padding;
  return has_four_bits ? padded(demand.hidden, hidden) * padded(demand.intermediate, intermediate) : 1;
}

ExpertsTime::ExpertsTime(const DeviceProfile& profile, const ExpertsDemand& demand)
    : all_(profile, demand.matrices), tile_rows_(profile.arithmetic.expert_tile_rows) {
  const Runtime::Slowdown& slowdown = profile.slowdown;
  all_.launches_ = Duration{slowdown.expert_launches * profile.kernels.experts * demand.layers};
  const double padding = expert_padding(profile, demand);
  all_.overlap_ = with_exposure(profile.arithmetic.expert_overlap, slowdown.expert_exposure);
  all_.unpack_ *= padding;
  all_.stream_ = Duration{slowdown.expert_weights * padding * demand.matrices.bytes / profile.bandwidth.experts};
  all_.multiply_row_ *= slowdown.expert_products * padding / profile.arithmetic.expert_share;
  const double routed_values = static_cast<double>(demand.layers) * demand.hidden * demand.experts / demand.gpus;
  route_row_ = Duration{slowdown.expert_products * profile.kernels.routed_input * routed_values};
}

void ExpertsTime::add(const ExpertUse& use, StepCost& cost) const {
  // An expert that is touched has at least a tile, and on average its last tile is half empty.
  const double padded = std::max(use.touched * tile_rows_, use.rows + use.touched * (tile_rows_ - 1) / 2);
  charge_products(all_.stream_ * use.touched, all_.unpack_ * use.touched + all_.multiply_row_ * padded, all_.overlap_,
                  cost);
  cost[Cause::arithmetic] += route_row_ * use.rows;
  cost[Cause::host] += all_.launches_;
}

AttentionTime::AttentionTime(const DeviceProfile& profile, const AttentionDemand& demand)
    : launches_(profile.slowdown.launches * profile.kernels.attention * demand.layers),
      new_token_(time_of(demand.encoding, profile.arithmetic)),
      prefill_token_(profile.slowdown.attention * profile.kernels.prefill_query * demand.query_values) {
  const Hardware::Arithmetic& rates = profile.arithmetic;
  const Duration with_codec =
      overlapped(Duration{demand.bytes / profile.bandwidth.kv}, time_of(demand.decoding, rates), rates.overlap);
  const bool is_native = demand.is_fp8 && profile.bandwidth.fp8_kv != Hardware::unstated;
  context_token_ = profile.slowdown.kv * (is_native ? Duration{demand.bytes / profile.bandwidth.fp8_kv} : with_codec);
  decode_pair_ = Duration{demand.decode_operations / rates.attention};
  prefill_pair_ = profile.slowdown.attention *
                  Duration{demand.prefill_operations / rates.attention + profile.kernels.softmax * demand.heads};
}

void AttentionTime::add(const AttentionLoad& load, StepCost& cost) const {
  cost[Cause::kv] += context_token_ * load.context + new_token_ * (load.decodes + load.prefill_tokens);
  cost[Cause::attention] +=
      decode_pair_ * load.decode_pairs + prefill_pair_ * load.prefill_pairs + prefill_token_ * load.prefill_tokens;
  cost[Cause::host] += launches_;
}

SparseAttentionTime::SparseAttentionTime(const DeviceProfile& profile, const SparseDemand& demand)
    : attention_(profile, demand.layers),
      tokens_(demand.tokens),
      summary_(profile.slowdown.kv * demand.summary_bytes / profile.bandwidth.kv),
      score_(demand.scoring_operations / profile.arithmetic.attention),
      // Scoring and choosing are a kernel each, and are taken to start as attention does.
      launches_(2 * profile.slowdown.launches * profile.kernels.attention * demand.layers.layers) {}

void SparseAttentionTime::add(const StepLoad& load, StepCost& cost) const {
  if (tokens_ == 0) return;
  const Tokens decode_pairs = load.decode_context - load.sparse_decode_context + load.sparse_queries * tokens_;
  attention_.add({decode_pairs + load.prefill_context - load.sparse_prefill_context, decode_pairs,
                  load.prefill_pairs - load.sparse_prefill_pairs, load.decodes, load.prefill_tokens},
                 cost);
  const std::int64_t scored = load.sparse_decode_context + load.sparse_prefill_pairs;
  cost[Cause::kv] += summary_ * scored;
  cost[Cause::attention] += score_ * scored;
  if (load.sparse_queries > 0) cost[Cause::host] += launches_;
}

StateTime::StateTime(const DeviceProfile& profile, const StateDemand& demand)
    : launches_(profile.slowdown.launches * profile.kernels.recurrence * demand.layers) {
  const Duration coding = time_of(demand.coding, profile.arithmetic);
  const Duration trip{demand.traffic / profile.bandwidth.state};
  visit_ = profile.slowdown.state * overlapped(trip, coding, profile.arithmetic.overlap);
  update_ = profile.slowdown.state * (Duration{demand.update_operations / profile.arithmetic.recurrence} + coding);
}

void StateTime::add(std::int64_t visits, Tokens prefill_tokens, StepCost& cost) const {
  cost[Cause::state] += visit_ * visits + update_ * prefill_tokens;
  cost[Cause::host] += launches_;
}

AllReduceTime::AllReduceTime(const DeviceProfile& profile, int gpus) {
  using Links = Hardware::Interconnect;
  if (gpus == 1 || profile.fixed_step) return;
  if (gpus > Links::sizes.back()) {
    throw InputError(
        fmt::format("--tensor-parallel-size {}: sim has one node, of at most {} GPUs", gpus, Links::sizes.back()));
  }
  const auto size = std::ranges::lower_bound(Links::sizes, gpus) - Links::sizes.begin();
  const Links& links = profile.interconnect;
  if (links.bandwidth[size] == Hardware::unstated) {
    throw InputError(
        fmt::format("--tensor-parallel-size {}: the profile {} states no interconnect.gb_per_s", gpus, profile.name));
  }
  latency_ = Duration{profile.slowdown.collective_latency * links.latency[size]};
  ramp_ = Duration{profile.slowdown.collective_latency * links.ramp[size] / std::sqrt(0x1p20)};
  byte_ = Duration{profile.slowdown.collectives / links.bandwidth[size]};
}

Duration AllReduceTime::of(double bytes) const { return latency_ + ramp_ * std::sqrt(bytes) + byte_ * bytes; }

}  // namespace serve
