#include <algorithm>

#include <fmt/format.h>

#include <serve/core/error.hpp>
#include <serve/model/footprint.hpp>
#include <serve/model/tensors.hpp>
#include <serve/sim/cost_model.hpp>

#include "src/support/words.hpp"

namespace serve {
namespace {

constexpr double half_bytes = 2;

double rate_of(Form form, const DeviceProfile::Arithmetic& rates) {
  switch (form) {
    case Form::fp32:
      return rates.fp32;
    case Form::bf16:
    case Form::fp16:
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

/// Sums over a group of tensors.
struct Tensors {
  double bytes = 0;
  double row_seconds = 0;  ///< Of multiplying one row by them all.
  double row_values = 0;   ///< The inputs and outputs of that.
};

/// The weights, by when they are read.
struct Weights {
  Tensors layers;     ///< In every step.
  Tensors head;       ///< In a step that samples.
  Tensors embedding;  ///< A row a token, which counts as never.
  Tensors mtp;        ///< That part of `layers` is read again for each draft token but the first.
};

Weights weigh(const ModelShape& shape, const CodecTable& codecs, const DeviceProfile::Arithmetic& rates) {
  Weights weights;
  for (const detail::TensorSpec& tensor : detail::tensors_of(shape)) {
    if (!tensor.role) {
      weights.layers.bytes += static_cast<double>(tensor.elements() * sizeof(float));
      continue;
    }
    const Form form = detail::codec_of(tensor, codecs).lowered().form();
    // A stored matrix counts at its size in the files, and so not at the rate of the fp32 that it may be widened to.
    const bool widened =
        form == Form::fp32 && tensor.stored && tensor.stored->quantized() && detail::stays_as_stored(tensor, codecs);
    Tensors& outer = tensor.role == Role::head ? weights.head : weights.embedding;
    Tensors& group = tensor.role == Role::head || tensor.role == Role::embedding ? outer : weights.layers;
    const auto add_to = [&](Tensors& sums) {
      sums.bytes += detail::nominal_bytes(tensor, codecs);
      sums.row_seconds += 2.0 * tensor.elements() / rate_of(widened ? Form::generic : form, rates);
      sums.row_values += tensor.dims[0] + tensor.dims[1];
    };
    add_to(group);
    if (tensor.layer == shape.own_layers()) add_to(weights.mtp);
  }
  return weights;
}

/// For `--weight-memory`: all the weights take `size`, of which the layers get what bf16 embeddings and `vision` leave.
Weights weigh_checkpoint(const ModelShape& shape, CodecTable codecs, const DeviceProfile::Arithmetic& rates, Bytes size,
                         double vision) {
  codecs.set_weights(Role::embedding, Bf16Codec{});
  codecs.set_weights(Role::head, Bf16Codec{});
  Weights weights = weigh(shape, codecs, rates);
  const auto outside_layers = static_cast<Bytes>(weights.head.bytes + weights.embedding.bytes + vision);
  if (size <= outside_layers) {
    throw InputError(fmt::format("--weight-memory: {} leaves nothing for the layers; the model's other parts take {}",
                                 detail::format_size(size), detail::format_size(outside_layers)));
  }
  weights.layers.bytes = size - outside_layers;
  return weights;
}

/// Throws InputError if the profile has nothing to derive its rates from.
DeviceProfile with_all_rates(const DeviceProfile& stated) {
  DeviceProfile profile = with_derived_rates(stated);
  const auto require = [&](double rate, const char* key) {
    if (rate != DeviceProfile::unstated) return;
    throw InputError(fmt::format("the profile {} needs {}, or that work would take no time", profile.name, key));
  };
  require(profile.bandwidth.weights, "bandwidth.weights_gb_per_s");
  require(profile.arithmetic.bf16, "arithmetic.bf16_tops");
  return profile;
}

}  // namespace

CostModel::CostModel(const DeviceProfile& stated, const ModelShape& shape, const CodecTable& codecs,
                     std::optional<Bytes> weight_memory)
    : fixed_step_(stated.fixed_step), tile_rows_(stated.arithmetic.tile_rows), overlap_(stated.arithmetic.overlap) {
  detail::require_runnable_layers(shape, "sim");
  const DeviceProfile profile = with_all_rates(stated);
  const DeviceProfile::Memory& memory = profile.memory;
  const DeviceProfile::Bandwidth& bandwidth = profile.bandwidth;
  const DeviceProfile::Arithmetic& rates = profile.arithmetic;

  const bool multimodal = shape.family == Family::qwen3_5;
  const double vision = multimodal ? memory.vision_weights : 0;
  const Weights weights =
      weight_memory ? weigh_checkpoint(shape, codecs, rates, *weight_memory, vision) : weigh(shape, codecs, rates);
  const double workspace =
      memory.workspace + memory.workspace_per_hidden * shape.hidden + (multimodal ? memory.vision_workspace : 0);
  resident_weights_ = static_cast<Bytes>(weights.layers.bytes + weights.head.bytes + weights.embedding.bytes + vision);
  cache_memory_ = static_cast<Bytes>(memory.usable - workspace) - resident_weights_;

  layers_ = {Duration{weights.layers.bytes / bandwidth.weights}, Duration{weights.layers.row_seconds}};
  head_ = {Duration{weights.head.bytes / bandwidth.weights}, Duration{weights.head.row_seconds}};
  mtp_ = {Duration{weights.mtp.bytes / bandwidth.weights}, Duration{weights.mtp.row_seconds}};
  activation_row_ = Duration{weights.layers.row_values * half_bytes / bandwidth.activations};

  const Tokens page_tokens = fitting_block_size(codecs, 1);
  const Footprint sizes = footprint(shape, codecs, page_tokens);
  const ModelWork work = work_of(shape);
  context_token_ = Duration{static_cast<double>(sizes.page) / page_tokens / bandwidth.kv};
  compacted_token_ = Duration{profile.host.compaction * sizes.page / page_tokens};
  pair_ = Duration{work.per_pair / rates.attention};

  const Bytes recurrent = sizes.slot - sizes.kv_window;  // Read and written, where a window is only read.
  state_visit_ = Duration{2 * recurrent / bandwidth.state + sizes.kv_window / bandwidth.kv};
  state_copy_ = Duration{(sizes.slot + sizes.saved_state) / bandwidth.state};
  state_update_ = Duration{work.per_update / rates.recurrence};

  const auto layers = static_cast<double>(shape.layers.size());
  empty_step_ = Duration{profile.host.step};
  step_ = Duration{profile.host.step + profile.host.layer * layers};
  mtp_round_ = Duration{profile.host.layer};
  sequence_ = Duration{profile.host.sequence};
  logit_row_ = Duration{profile.host.logit * shape.vocabulary};
  prefill_step_ = Duration{profile.quirks.prefill_layer * layers};
  mixed_decode_ = Duration{profile.quirks.mixed_state * recurrent};
}

void CostModel::add_product(const Product& product, Tokens rows, StepCost& cost) const {
  if (rows == 0) return;
  const Duration multiply = product.row * (ceil_div(rows, tile_rows_) * tile_rows_);
  const Duration hidden = overlap_ * std::min(product.stream, multiply);
  // The longer of the two is what holds the step up, so it is charged in full.
  const bool streaming_binds = product.stream >= multiply;
  cost[Cause::weights] += streaming_binds ? product.stream : product.stream - hidden;
  cost[Cause::arithmetic] += streaming_binds ? multiply - hidden : multiply;
}

StepCost CostModel::cost(const StepLoad& load) const {
  StepCost cost;
  const std::int64_t sequences = load.decodes + load.prefills;
  if (fixed_step_ || sequences == 0) {
    cost[Cause::host] = fixed_step_.value_or(empty_step_);
    return cost;
  }
  add_product(layers_, load.tokens(), cost);
  add_product(head_, load.logit_rows, cost);
  cost[Cause::arithmetic] += activation_row_ * load.tokens();
  cost[Cause::kv] =
      context_token_ * (load.decode_context + load.prefill_context) + compacted_token_ * load.compacted_tokens;
  cost[Cause::attention] = pair_ * (load.decode_context + load.prefill_pairs);
  // A decode's one update is hidden behind the state's trip through memory.
  // A sequence that verifies draft tokens makes a second trip, to take in those that were right.
  cost[Cause::state] = state_visit_ * (sequences + load.verifications) + state_copy_ * load.state_copies +
                       state_update_ * load.prefill_tokens;
  cost[Cause::host] = step_ + sequence_ * sequences + logit_row_ * load.logit_rows + mtp_round_ * load.mtp_rounds;
  for (Tokens round = 0; round < load.mtp_rounds; ++round) {
    add_product(head_, ceil_div(load.mtp_guesses, load.mtp_rounds), cost);
    if (round > 0) add_product(mtp_, ceil_div(load.mtp_guesses, load.mtp_rounds), cost);
  }
  if (load.prefills > 0) cost[Cause::quirks] = prefill_step_ + mixed_decode_ * load.decodes;
  return cost;
}

}  // namespace serve
