#pragma once
// What has to hold of a scheme's codecs and quantizers, whatever the workload.

#include <optional>
#include <string>
#include <vector>

#include <serve/quant/codec_table.hpp>

namespace serve::detail {

/// Both give the first fault that they find, or an empty string. `largest_error` is as ConformanceOptions has it.
std::string fault_of_codecs(const CodecTable& codecs, std::uint64_t seed, std::optional<double> largest_error);
std::string fault_of_quantizers(const CodecTable& codecs, std::uint64_t seed);

/// With a mean of 0 and a standard deviation of `spread`.
std::vector<float> normal_floats(std::uint64_t seed, int count, float spread);

}  // namespace serve::detail
