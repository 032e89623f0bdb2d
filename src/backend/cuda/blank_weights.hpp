#pragma once

#include <map>
#include <string>
#include <vector>

#include "src/backend/weight_reader.hpp"

namespace serve::detail::gpu {

/// A model's sizes without its values, for a back end that runs no kernel.
class BlankWeights final : public MatrixSource {
 public:
  BlankWeights(const ModelShape& shape, const CodecTable& codecs) : codecs_(codecs) {
    for (const TensorSpec& tensor : tensors_of(shape)) {
      tensors_.emplace(tensor.name, tensor);
    }
  }

  MatrixFormat format(const std::string& name) const override { return format_of(tensors_.at(name), codecs_); }
  void read_matrix(const std::string& /*name*/, const Sink& /*sink*/) override {}
  void read_lowered(const std::string& /*name*/, const Sink& /*sink*/) override {}
  std::vector<float> floats(const std::string& name) const { return std::vector<float>(tensors_.at(name).elements()); }

 private:
  const CodecTable& codecs_;
  std::map<std::string, TensorSpec> tensors_;
};

}  // namespace serve::detail::gpu
