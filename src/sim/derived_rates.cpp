// The rule for a rate that a profile leaves out. No work is free for want of a figure.

#include <initializer_list>

#include <serve/sim/profile.hpp>

namespace serve {
namespace {

// Beside the rate of 16-bit products, as the profiles made from data sheets have them: kernels reach 70% of the peak
// in products, 50% in attention and 6% in DeltaNet's recurrence.
constexpr double fp32_share = 0.5;
constexpr double attention_share = 50.0 / 70;
constexpr double recurrence_share = 6.0 / 70;

/// The first that is stated, or `unstated`.
double first_stated(std::initializer_list<double> rates) {
  for (const double rate : rates) {
    if (rate != DeviceProfile::unstated) return rate;
  }
  return DeviceProfile::unstated;
}

}  // namespace

DeviceProfile with_derived_rates(DeviceProfile profile) {
  DeviceProfile::Bandwidth& bandwidth = profile.bandwidth;
  DeviceProfile::Arithmetic& rates = profile.arithmetic;
  const auto derive = [&](double& rate, double value) {
    if (rate != DeviceProfile::unstated) return;
    rate = profile.fixed_step ? DeviceProfile::unlimited : value;
    profile.has_derived_rates = profile.has_derived_rates || !profile.fixed_step;
  };

  const double memory = first_stated({bandwidth.weights, bandwidth.kv, bandwidth.state, bandwidth.activations});
  for (double* rate : {&bandwidth.weights, &bandwidth.kv, &bandwidth.state, &bandwidth.activations}) {
    derive(*rate, memory);
  }

  // Quantized weights are taken to be multiplied in 16 bits.
  const double products = first_stated({rates.bf16, rates.generic, rates.int8, rates.int4, rates.fp32 / fp32_share});
  for (double* rate : {&rates.bf16, &rates.int8, &rates.int4, &rates.generic}) {
    derive(*rate, products);
  }
  derive(rates.fp32, products * fp32_share);
  derive(rates.attention, products * attention_share);
  derive(rates.recurrence, products * recurrence_share);
  return profile;
}

}  // namespace serve
