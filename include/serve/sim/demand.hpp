#pragma once
// What a model asks of one GPU, in bytes and operations. It knows no profile, so a fit can price it again and again.

#include <optional>
#include <vector>

#include <serve/model/shape.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve {

/// Matrices that the same rows pass through.
struct Matrices {
  /// Those of one format.
  struct Part {
    Form form = Form::bf16;
    NativeFormat native = NativeFormat::none;
    double weights = 0;
    double unpacking = 0;  ///< Scalar operations to decode them all once.
    double calls = 0;      ///< Those with the same input, as a query's, key's and value's, are one call.
    double inputs = 0;     ///< Of one row, over all calls.
  };

  double bytes = 0;
  std::vector<Part> parts;

  void add(const Part& part, double its_bytes);
};

/// The routed experts of all layers that have them.
struct ExpertsDemand {
  Matrices matrices;  ///< All experts, used or not.
  int layers = 0;
  int experts = 0;
  int active = 0;
  int hidden = 0;
  int intermediate = 0;
  int gpus = 1;  ///< Above 1 if whole experts are dealt out, so that a step waits for the busiest GPU.
};

/// The operations that CodecCost counts, by who does them.
struct CodecWork {
  double packed = 0;   ///< The kernels of a packed form.
  double generic = 0;  ///< The codec's own `encode` and `decode`.
};

/// Attention layers that see alike: all tokens, or a window.
struct AttentionDemand {
  int layers = 0;
  bool is_fp8 = false;
  // For one token, over those layers.
  double bytes = 0;
  CodecWork decoding;
  CodecWork encoding;
  double query_values = 0;
  // For one query-key pair, over those layers.
  double decode_operations = 0;
  double prefill_operations = 0;
  double heads = 0;
};

/// What a query of a sparse layer reads in place of its context.
struct SparseDemand {
  AttentionDemand layers;
  Tokens tokens = 0;  ///< In the chosen pages, on average: the newest is half full.
  // For each token of the context, over those layers.
  double summary_bytes = 0;
  double scoring_operations = 0;
};

/// The recurrent layers of one sequence.
struct StateDemand {
  int layers = 0;
  double bytes = 0;
  double traffic = 0;  ///< The bytes that a token moves.
  double update_operations = 0;
  CodecWork coding;  ///< A token's, to decode it and encode it again.
};

struct ModelDemand {
  /// `weight_memory` stands for a published checkpoint of which only the loaded size is known. As in AWQ and GPTQ
  /// checkpoints, its embedding and head are taken to be in 16 bits, and the layers get what they and `vision_weights`
  /// leave. The codecs still choose the rate of the layers' arithmetic.
  static ModelDemand of(const ModelShape& whole, const CodecTable& codecs, const Parallelism& parallelism = {},
                        std::optional<Bytes> weight_memory = {}, double vision_weights = 0);

  int gpus = 1;
  int layers = 0;
  int hidden = 0;
  int vocabulary = 0;  ///< All of it.
  bool multimodal = false;
  /// Layers that normalise queries and keys over all heads at once, which takes an all-reduce of its own.
  int norms_across_gpus = 0;

  Matrices dense;  ///< Read in every step.
  Matrices head;   ///< In a step that samples.
  Matrices mtp;    ///< That part of `dense` is read again for each draft token but the first.
  ExpertsDemand experts;
  double embedding_bytes = 0;  ///< A row a token is read, which counts as none.
  double row_values = 0;       ///< The inputs and outputs of one token's products.
  double widest_values = 0;    ///< The most of those in one feed-forward.

  AttentionDemand full;
  AttentionDemand sliding;
  SparseDemand sparse;
  double kv_window_bytes = 0;  ///< Read by each sequence. See KvWindow.
  StateDemand state;
  double copy_bytes = 0;  ///< Read and written when a slot is saved or restored.

  double weight_bytes() const { return dense.bytes + head.bytes + experts.matrices.bytes + embedding_bytes; }
};

}  // namespace serve
