#pragma once
// A back end executes one step's batch. It decides nothing: the engine says which tokens run and where they are kept.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <serve/core/batch.hpp>
#include <serve/core/error.hpp>
#include <serve/core/progress.hpp>
#include <serve/core/threads.hpp>
#include <serve/model/model.hpp>
#include <serve/quant/codec_table.hpp>
#include <serve/quant/float_matrix.hpp>

namespace serve {

/// What a result records about the back end that produced it.
struct BackendInfo {
  std::string name;
  std::string device;           ///< The processor's name, or a device profile's.
  std::string instruction_set;  ///< Empty where there is no choice.
  std::string activations;      ///< What the weights are multiplied by: "int8", "bf16" or "fp32".
  int threads = 1;
  Bytes resident_weights = 0;   ///< With the padding of the packed layout.
  bool has_tensors = true;      ///< If not, segments carry no token ids.
  bool batch_invariant = true;  ///< A request's log-probabilities do not depend on how it was scheduled.
  bool graphs = false;          ///< Decoding steps are replayed from CUDA graphs.
  /// If the pool is in a device's memory: how much of that the weights left free.
  std::optional<Bytes> device_memory;
  bool has_mtp = false;  ///< It holds and runs the model's MTP head.
  /// Its times come from a model, so copies take theirs from the links. Otherwise they end with their step.
  bool models_time = false;
};

/// The most that the engine will ever name. Ids count from 0, and what is in use at once fits in `budget`.
struct PoolExtent {
  Tokens block_size = 16;
  Bytes budget = 0;
  std::int64_t pages = 0;
  std::int64_t slots = 0;
  std::int64_t saved_states = 0;
  /// The largest step to prepare for. A larger one works too, but may first have to wait for memory.
  Tokens step_tokens = 0;
  std::int64_t step_sequences = 0;
  Tokens step_drafts = 0;  ///< How many of its tokens may be draft tokens.
};

/// The arithmetic of KV eviction, for a back end whose keys and values are far from the host. Head and Selection say
/// what each result means. Any thread may call it.
class KvScorer {
 public:
  /// The first `count` keys, or values, of a KV head.
  struct Rows {
    int layer_head;
    KvHalf half;
    int count;
  };

  virtual ~KvScorer() = default;

  virtual std::vector<float> squared_norms(const Rows& rows) const = 0;
  virtual std::vector<float> weighted_sum(const Rows& rows, std::span<const float> weights) const = 0;
  virtual std::vector<float> projections(const Rows& rows, std::span<const float> linear,
                                         const FloatMatrix& quadratic) const = 0;
  /// Query i attends to the first `seen[i]` rows. The queries have been scaled.
  virtual std::vector<float> attention_sums(const Rows& rows, const FloatMatrix& queries,
                                            std::span<const int> seen) const = 0;
  virtual std::vector<std::uint64_t> cutoffs(std::span<const std::vector<std::uint64_t>> lists, Tokens count) const = 0;
};

/// The keys and values of one sequence, between two steps.
class KvEditor {
 public:
  virtual ~KvEditor() = default;

  /// The host's threads. `read` may be called from within their loops.
  virtual detail::Threads& threads() const = 0;
  /// Decodes a KV head's first `count` tokens, row after row.
  virtual void read(int layer_head, KvHalf half, Tokens count, float* rows) const = 0;
  /// Null if the host is to work on what it reads.
  virtual const KvScorer* scorer() const { return nullptr; }
  /// Makes the tokens that `kept` names for each KV head its only ones, in the places that `to` gives them. No code
  /// changes. All are read before anything is vacated or written, so `to` may have any of the old pages.
  virtual void rewrite(std::span<const std::vector<int>> kept, const PageTable& to, const Vacated& vacated) = 0;
};

/// Takes a page or a saved state from the form of a Copy to a lower tier's own codecs, and back.
class Recoder {
 public:
  virtual ~Recoder() = default;

  virtual Bytes coded_size(bool is_page) const = 0;
  /// `position` is that of a page's first token, or of a state's last.
  virtual void encode(bool is_page, Tokens position, std::span<std::byte> raw, std::span<std::byte> coded) const = 0;
  virtual void decode(bool is_page, Tokens position, std::span<std::byte> coded, std::span<std::byte> raw) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const BackendInfo& info() const = 0;
  /// Makes the pool anew. A host's memory is occupied only as it comes into use, and a device's at once.
  virtual void reserve(const PoolExtent& extent) = 0;
  /// Overwrites `output`, whose buffers it reuses.
  virtual void execute(const Batch& batch, BatchOutput& output) = 0;
  /// Starts the batch, and returns as soon as the one before it has ended, with the samples of that one. In their place
  /// the batch has pending_token()s. It may have no draft tokens, watches or copies.
  virtual void execute_ahead(const Batch& /*batch*/, std::vector<Sample>& /*earlier_samples*/) {
    throw Error("the back end '" + info().name + "' cannot run ahead of its samples");
  }
  /// The table must outlive the editor. Null if the back end cannot drop tokens, which an empty table serves to ask.
  virtual std::unique_ptr<KvEditor> edit(const PageTable& /*table*/) { return nullptr; }
  /// Of a Copy of `item`, with any padding. The pool must have been reserved.
  virtual Bytes size_of(const PoolItem& /*item*/) const {
    throw Error("the back end '" + info().name + "' cannot copy");
  }
  /// Whether it is one replica's share of a pool that has been fitted into memory and reserved already.
  virtual bool is_share() const { return false; }
  /// For the present pool. Throws InputError for codecs that it cannot serve.
  virtual std::unique_ptr<Recoder> recoder(const CodecTable& /*of_tier*/) const {
    throw InputError("the back end '" + info().name + "' cannot give a lower tier a codec of its own");
  }
};

}  // namespace serve
