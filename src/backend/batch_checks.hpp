#pragma once
// What every real back end checks before a kernel takes a batch's numbers as indices. KvStore checks page tables.

#include <cstdint>
#include <string_view>

#include <serve/core/batch.hpp>
#include <serve/model/shape.hpp>

namespace serve::detail {

/// Throws Error unless the segment has as many ids as it says, all in the vocabulary, and its guesses can be judged.
void check_tokens(const Segment& segment, const ModelShape& shape);

/// These throw Error for an id that is not below its count.
void check_reserved(std::string_view kind, int id, std::int64_t count);
void check_reserved(const StateUse& use, std::int64_t slots, std::int64_t saved_states);

}  // namespace serve::detail
