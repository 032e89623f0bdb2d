#pragma once
// Brings a model's tensors, from its checkpoint or from a seed, through their codecs to a kernel set. What has been
// encoded before comes from the weight cache instead.

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <serve/backend/backends.hpp>
#include <serve/engine/backend.hpp>
#include <serve/model/tensors.hpp>

#include "kernels/memory.hpp"
#include "src/backend/cached_tensors.hpp"
#include "src/backend/calibration/calibrated_layers.hpp"
#include "src/backend/weight_loader.hpp"
#include "src/support/thread_pool.hpp"

namespace serve::detail {

/// For a tensor that has a role.
MatrixFormat format_of(const TensorSpec& tensor, const CodecTable& codecs);

class QuantizedMatrix;

class WeightReader final : public MatrixSource {
 public:
  WeightReader(const Model& model, const CodecTable& codecs, const BackendOptions& options, ThreadPool& threads);

  MatrixFormat format(const std::string& name) const override { return format_of(tensors_.at(name), codecs_); }
  void read_matrix(const std::string& name, const Sink& sink) override;
  void read_lowered(const std::string& name, const Sink& sink) override;
  /// A tensor that has no role.
  std::vector<float> floats(const std::string& name);

  /// The size of all that `floats` has returned.
  Bytes float_bytes() const { return float_bytes_; }

 private:
  struct Workspace {
    Scratch<float> values;
    Scratch<std::byte> blocks;
  };

  const std::byte* encode_rows(const TensorSpec& tensor, const MatrixFormat& format, const QuantizedMatrix* quantized,
                               int first_row, int rows, int thread);
  bool is_cached(const std::string& name) const { return cached_ && cached_->has(name); }
  bool is_calibrated(const TensorSpec& tensor) const { return calibrated_ && CalibratedLayers::covers(tensor); }
  void report() const;

  const Model& model_;
  const CodecTable& codecs_;
  const BackendOptions& options_;
  ThreadPool& threads_;
  std::unique_ptr<CalibratedLayers> calibrated_;  ///< Null unless a quantizer chooses the layers' codes.
  std::unique_ptr<CachedTensors> cached_;         ///< Null unless the weight cache is of use.
  std::map<std::string, TensorSpec> tensors_;
  std::vector<Workspace> workspaces_;  ///< By thread.
  std::int64_t total_ = 0;             ///< In parameters.
  std::atomic<std::int64_t> done_ = 0;
  Bytes float_bytes_ = 0;
};

}  // namespace serve::detail
