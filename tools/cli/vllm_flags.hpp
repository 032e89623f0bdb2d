#pragma once
// The flags of `vllm serve` and `vllm bench serve` that are other words for ours. A result records ours.

#include <optional>
#include <string>
#include <vector>

#include "src/results/settings.hpp"

namespace serve::detail {

class VllmFlags {
 public:
  void declare_engine(Flags& flags);
  static void declare_server(Flags& flags);
  void declare_client(Flags& flags);

  // These come once all flags are read, and throw InputError where one of vLLM's contradicts one of ours.
  void apply(EngineSettings& settings) const;
  void check_dataset(const WorkloadOptions& workload) const;
  /// Where the result goes, given --result-filename. It makes --result-dir.
  std::string result_path(std::string name, const BenchSettings& settings) const;
  const std::string& label() const { return label_; }

 private:
  std::optional<bool> prefix_caching_;
  std::string weights_;  ///< Each of these is a policy's name, or empty.
  std::string kv_;
  std::string state_;
  std::string scheduler_;
  std::string revision_;

  std::string dataset_;
  bool saves_result_ = false;
  std::string result_folder_;
  std::string label_;
};

/// vLLM's `-tp=1` as `--tensor-parallel-size=1`; any other argument as it is.
std::string with_long_name(const std::string& argument);

/// Why a flag of vLLM 0.36's has no place here; nothing if vLLM has no such flag. `flag` has its dashes.
std::optional<std::string> refusal_of_vllm_flag(const std::string& flag);

}  // namespace serve::detail
