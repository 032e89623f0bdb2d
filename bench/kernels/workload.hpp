#pragma once
// The steps that the benchmark times, and the work that they amount to.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <serve/engine/backend.hpp>
#include <serve/model/footprint.hpp>

namespace serve::bench {

/// `steps` steps, in each of which `sequences` sequences feed `tokens` tokens and sample one.
struct Burst {
  std::string name;
  int sequences = 1;
  int tokens = 1;
  int steps = 1;
  Sampling sampling;

  bool is_prefill() const { return tokens > 1; }
};

class Workload {
 public:
  /// Decoding starts after `context` tokens. Each sequence is fed the first 1,024 of them here, and any pages beyond
  /// those are copies of theirs, which saves minutes of prefill.
  Workload(const Model& model, const CodecTable& codecs, Backend& backend, const std::vector<Burst>& bursts,
           int context);

  /// Returns the seconds that a step took.
  double run(const Burst& burst);
  /// The part of those in attention, or in DeltaNet.
  double time_in(KernelFamily family) const { return family_seconds_.at(family); }

  /// For one step, in the weight matrices alone, a multiply-add counting as two.
  double operations(const Burst& burst) const;
  /// The least that one step moves: the weights, each state in and out, and the keys and values of the context.
  double bytes(const Burst& burst) const;
  /// What the weights and the pool occupy once every burst has run.
  Bytes memory_in_use() const;

 private:
  void step(int first_sequence, int sequences, Tokens start, int tokens);
  void fill_context(int sequence);

  Backend& backend_;
  Tokens block_size_;
  Footprint footprint_;
  int context_;
  Tokens sparse_from_ = all_tokens;
  double layer_parameters_ = 0;
  double head_parameters_ = 0;
  double streamed_bytes_ = 0;
  int sequences_ = 1;
  std::int64_t pages_ = 0;
  std::vector<std::vector<PageId>> tables_;  ///< By sequence; the last is for prefill.
  std::vector<TokenId> ids_;
  Sampling sampling_;
  Batch batch_;
  BatchOutput output_;
  std::map<KernelFamily, double> family_seconds_;
};

}  // namespace serve::bench
