#pragma once
// The weights of a model folder: mapped, checked against the model's shape, and read on demand.

#include <memory>
#include <string>

#include <serve/model/shape.hpp>

namespace serve::detail {

class QuantizedMatrix;

class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  /// Reads `count` values of a tensor from element `first` on, widened to float. `name` is one of tensors_of(shape).
  /// It may be called from several threads, and leaves none of the file resident in this process.
  virtual void read(const std::string& name, std::int64_t first, std::int64_t count, float* values) const = 0;

  /// Null unless the matrix is stored quantized. It must not outlive the checkpoint. `read` serves such a matrix too,
  /// but opens it anew for each call.
  virtual std::shared_ptr<const QuantizedMatrix> quantized(const std::string& /*name*/) const { return nullptr; }

  /// The same files, opened for a shape that has gained the MTP head. It fills in `shape.stored`.
  virtual std::shared_ptr<const Checkpoint> reopened(ModelShape& shape) const = 0;

  /// Changes whenever `read` might give other values. Empty if that cannot be told, and then nothing is cached.
  virtual std::string identity() const { return {}; }
};

}  // namespace serve::detail
