#pragma once
// A lower tier's own codecs, applied on the host to what a back end has copied out.

#include <memory>
#include <string>

#include <serve/engine/backend.hpp>

#include "kernels/kv_store.hpp"
#include "kernels/state_store.hpp"

namespace serve::detail {

/// How a back end lays out what it copies. All that it refers to must outlive a recoder.
struct RawLayout {
  const ModelShape& shape;
  const CodecTable& codecs;
  KvStore pages;
  const StateFormat* saved_states;  ///< See Driver::saved_state_format.
  Bytes saved_state_bytes;
  std::string backend;
};

/// Whatever has the same codec in both is copied as it is.
std::unique_ptr<Recoder> make_recoder(RawLayout raw, const CodecTable& of_tier);

}  // namespace serve::detail
