#pragma once
// The bytes and operations of a step, by family of kernels.

#include <serve/core/kernel_profile.hpp>
#include <serve/core/step_cost.hpp>
#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve::detail {

class StepWork {
 public:
  StepWork(const ModelShape& shape, const CodecTable& codecs);

  /// With no times.
  KernelProfile of(const StepLoad& load) const;

 private:
  /// The work of one: a reading of the matrices and a row through them, a token of context and a query's pair with it,
  /// a visit to a state and a token's update of it, and a row of logits.
  KernelProfile units_;
};

}  // namespace serve::detail
