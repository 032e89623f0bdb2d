#pragma once
// Which of a model's tensors go through the weight cache, where each lies in the file, and under what key.

#include <map>
#include <memory>
#include <set>
#include <string>

#include <serve/model/model.hpp>
#include <serve/model/tensors.hpp>

#include "src/backend/calibration/calibrated_layers.hpp"
#include "src/loader/cache_file.hpp"

namespace serve::detail {

/// A matrix is kept as its codec's blocks, so one file serves every back end; any other tensor as floats.
class CachedTensors {
 public:
  /// Null if the cache is off, if nothing takes longer to encode than to read, or if the weights depend on something
  /// that no key could name. `calibrated` may be null. The model must outlive the result.
  static std::unique_ptr<CachedTensors> open(const Model& model, const CodecTable& codecs,
                                             const CalibratedLayers* calibrated, ThreadPool& threads);

  /// Whether an earlier run has left them all.
  bool found() const { return file_->found(); }
  bool has(const std::string& name) const { return found() && offsets_.contains(name); }
  /// Safe on several threads at once. Needs has(name).
  FileWindow read(const std::string& name, Bytes offset, Bytes size) const;

  // These do nothing for a tensor that is kept already, or is not to be.
  /// Safe on several threads at once.
  void write(const std::string& name, Bytes offset, const void* bytes, Bytes size);
  /// Says that a tensor has been written whole. The last one completes the file.
  void finish(const std::string& name);

 private:
  const Checkpoint* checkpoint_ = nullptr;
  std::string checkpoint_identity_;
  std::map<std::string, Bytes> offsets_;
  std::set<std::string> unwritten_;
  std::unique_ptr<CacheFile> file_;
};

}  // namespace serve::detail
