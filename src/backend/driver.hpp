#pragma once
// One step, as every real back end takes it. A host or a GPU supplies the parts that touch its memory and its kernels.
//
// The MTP head's position p joins the model's output at p with the token at p + 1, and predicts the token at p + 2. Its
// layer keeps keys and values in the sequence's pages, and its latest output in the sequence's slot. A step first
// drafts from that output, feeding each draft token back. Once the model has verified them, the head catches up on the
// tokens that stayed, from the model's true outputs, which overwrites whatever the drafting left.

#include <span>
#include <vector>

#include <serve/engine/backend.hpp>

#include "kernels/kv_store.hpp"
#include "kernels/state_store.hpp"

namespace serve::detail {

class Driver : public Backend {
 public:
  void reserve(const PoolExtent& extent) final;
  void execute(const Batch& asked, BatchOutput& output) override;
  void execute_ahead(const Batch& batch, std::vector<Sample>& earlier_samples) final;
  std::unique_ptr<Recoder> recoder(const CodecTable& of_tier) const final;

 private:
  virtual const ModelShape& shape() const = 0;
  virtual const CodecTable& codecs() const = 0;
  /// How a page of the present pool is laid out.
  virtual const KvStore& pages() const = 0;
  virtual void make_pool(const PoolExtent& extent) = 0;

  /// Gives up what the batch vacates, and finds a place for all that it names.
  virtual void settle(const Batch& batch) = 0;
  /// It may go on until finish_copies().
  virtual void start_copy(const Copy& copy) = 0;
  virtual void finish_copies() {}
  /// How a saved state's matrices lie at its start, one after another; null if they lie otherwise.
  virtual const StateFormat* saved_state_format() const { return nullptr; }
  /// Clears or restores the states of the sequences that have just been admitted.
  virtual void restore_states(const Batch& batch) = 0;
  /// Runs the layers, and draws from each row of logits as if every draft token before it were right.
  virtual std::span<Sample> forward(const Batch& batch) = 0;
  /// Starts that and the saving of states, and returns the samples of the batch before.
  virtual std::span<Sample> forward_ahead(const Batch& /*batch*/) {
    throw Error("the back end '" + info().name + "' cannot run ahead of its samples");
  }
  /// Moves recurrent states on by the draft tokens that were accepted, and saves those that are asked for.
  virtual void accept(const Batch& batch, std::span<const int> sample_counts) = 0;
  /// Runs the MTP head's layer, and leaves each segment's last output in its slot. Row i joins its token with row
  /// `sources[i]` of the model's last pass; without sources, with what its slot holds.
  virtual void advance_mtp(const Batch& batch, std::span<const int> sources) = 0;
  /// For each segment, which has one token, draws from what its slot holds.
  virtual std::span<const Sample> draft_with_mtp(const Batch& batch) = 0;

  /// Throws Error before any kernel takes a wrong number of the batch as an index.
  void check(const Batch& batch) const;
  void check(const PoolItem& item) const;
  void check_pages(const Segment& segment) const;
  /// Those that the batch depends on.
  void carry_urgent(const Batch& batch, Copy::Direction direction);
  /// `batch`, with the draft tokens that it leaves to the head filled in. That lasts until the next call.
  const Batch& with_mtp_drafts(const Batch& batch, std::vector<Sample>& drafts);
  void catch_up_mtp(const Batch& batch, const BatchOutput& output);

  PoolExtent extent_;
  bool has_states_ = false;
  int pending_samples_ = 0;  ///< Of the batch that is running ahead.
  // The head's buffers, which are kept from step to step.
  Batch filled_;
  std::vector<TokenId> filled_tokens_;
  Batch pass_;
  std::vector<TokenId> pass_tokens_;
  std::vector<Sampling> samplings_;
  std::vector<int> sources_;
};

/// For BackendOptions::threads. Throws InputError if it is out of range.
int threads_to_use(int requested);

}  // namespace serve::detail
