#pragma once
// The checkpoints that tests/oracles/quantized_checkpoints.py had each format's own library write.

#include <array>
#include <map>
#include <string>
#include <vector>

#include <serve/model/model.hpp>
#include <serve/quant/codec_table.hpp>

#include "src/support/json.hpp"
#include "tests/support/support.hpp"

namespace serve::test {

inline constexpr std::array quantized_checkpoints{
    "awq", "gptq", "gptq-v2", "compressed-integers", "compressed-floats", "block-fp8"};

std::filesystem::path quantized_path(const std::string& name);

struct RawTensor {
  std::string type;
  std::vector<std::int64_t> dims;
  std::string bytes;
};

/// A copy of one of them that a test can change.
struct QuantizedFolder : ScratchFolder {
  explicit QuantizedFolder(const std::string& name);

  Model save_and_open() const;
  boost::test_tools::predicate_result is_refused(std::string_view part) const;

  detail::Json config;
  std::map<std::string, RawTensor> tensors;
};

/// What a back end is given: each matrix, decoded from its blocks, and every other tensor.
std::map<std::string, std::vector<float>> weights_as_loaded(const Model& model, const CodecTable& codecs,
                                                            int threads = 1);

}  // namespace serve::test
