#pragma once
// Values that a replayed workload knows and a real server would not. A policy may read them, and its result is then an
// oracle's.

#include <memory>
#include <utility>

#include <serve/core/types.hpp>

namespace serve {
namespace detail {

/// Set to true by whoever reads a value that tells the future. It is null beside a value that does not.
using Witness = std::shared_ptr<bool>;

}  // namespace detail

/// A request's output limit, which converts to Tokens. Under `--max-tokens exact` it is the true length of the output,
/// so the conversion tells the engine that a policy has seen it.
class OutputLimit {
 public:
  OutputLimit() = default;
  explicit OutputLimit(Tokens tokens, detail::Witness witness = {}) : tokens_(tokens), witness_(std::move(witness)) {}

  OutputLimit& operator=(Tokens tokens) {
    tokens_ = tokens;
    return *this;
  }

  operator Tokens() const {
    if (witness_) *witness_ = true;
    return tokens_;
  }

 private:
  Tokens tokens_ = 0;
  detail::Witness witness_;
};

}  // namespace serve
