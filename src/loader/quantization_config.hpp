#pragma once
// What a quantized checkpoint's config adds to its tensors. Which matrix has which format is not among it: the lists
// of modules in published configs are often wrong, and the tensors say it themselves.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "src/loader/fields.hpp"

namespace serve::detail {

struct QuantizationConfig {
  bool present = false;
  bool zeros_less_one = true;  ///< GPTQ's first format stores each zero point minus 1.
  bool symmetric = false;      ///< Of GPTQ, unless a matrix has zero points that differ.
  // Set if it says so of every matrix. One that had lost these tensors would pass for a sound one of another format.
  bool has_zero_points = false;
  bool reorders_inputs = false;
  /// Every size that it names for the inputs, and for the outputs, that share a scale. The number of scales does not
  /// tell the size if the last group is short.
  std::vector<int> group_widths;
  std::vector<int> group_heights;
};

/// Calls `read` with the config's object on quantization, wherever it is kept, and its method, if there is one.
void visit_quantization(const std::filesystem::path& config_file,
                        const std::function<void(const Fields&, const std::string& method)>& read);

/// Throws InputError for a method or a variant whose tensors would not mean what the reader takes them for.
QuantizationConfig read_quantization(const std::filesystem::path& config_file);

}  // namespace serve::detail
