#pragma once

#include <optional>

#include <serve/core/step_cost.hpp>
#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>
#include <serve/sim/profile.hpp>

namespace serve {

/// The time of a step of one model, under one table of codecs, on one device.
class CostModel {
 public:
  /// `weight_memory` stands for a published checkpoint of which only the loaded size is known. As in AWQ and GPTQ
  /// checkpoints, its embedding and head are taken to be in 16 bits, and the layers get what they and the profile's
  /// vision tower leave. The codecs still choose the rate of the layers' arithmetic.
  /// Throws InputError for a profile that states no bandwidth, or no rate of products.
  CostModel(const DeviceProfile& stated, const ModelShape& shape, const CodecTable& codecs,
            std::optional<Bytes> weight_memory = {});

  StepCost cost(const StepLoad& load) const;
  /// What the device's memory leaves for the pool beside the weights. It is negative if they do not fit.
  Bytes cache_memory() const { return cache_memory_; }
  /// With the vision tower, if the profile's engine loads it.
  Bytes resident_weights() const { return resident_weights_; }

 private:
  /// Matrices that the same rows pass through.
  struct Product {
    Duration stream{};
    Duration row{};
  };

  void add_product(const Product& product, Tokens rows, StepCost& cost) const;

  Bytes resident_weights_ = 0;
  Bytes cache_memory_ = 0;
  std::optional<Duration> fixed_step_;
  Tokens tile_rows_ = 1;
  double overlap_ = 1;
  Product layers_;
  Product head_;
  Product mtp_;

  // The time of one of each.
  Duration activation_row_{};
  Duration context_token_{};
  Duration compacted_token_{};
  Duration pair_{};
  Duration state_visit_{};
  Duration state_copy_{};
  Duration state_update_{};
  Duration empty_step_{};
  Duration step_{};
  Duration mtp_round_{};
  Duration sequence_{};
  Duration logit_row_{};
  Duration prefill_step_{};
  Duration mixed_decode_{};
};

}  // namespace serve
