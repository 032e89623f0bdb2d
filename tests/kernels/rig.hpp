#pragma once
// A back end with a hand-run pool, for tests of what a Batch can say.

#include <functional>
#include <memory>
#include <vector>

#include <serve/backend/backends.hpp>

#include "tests/kernels/fixtures.hpp"

namespace serve::test {

struct Sequence {
  std::vector<TokenId> tokens;
  std::vector<PageId> pages;
  SlotId slot{};
  Tokens fed = 0;
};

/// Every sample lists the log-probability of the whole vocabulary, so equal samples mean equal logits.
class Rig {
 public:
  static constexpr int slots = 12;

  Rig(const ModelShape& shape, CodecTable codecs, BackendOptions options, int threads = 1, Tokens block_size = 16);

  Backend& backend() { return *backend_; }

  /// The tokens depend only on `seed`. Each sequence gets other pages, out of order, and another slot.
  Sequence sequence(std::uint64_t seed, int length);
  /// Fills a sequence's pages and slot, and the kernels' scratch, with NaN, by feeding a token with such an embedding.
  void poison(const Sequence& sequence);
  /// The next `count` tokens, with a sample wanted.
  Segment next(Sequence& sequence, Tokens count) const;

  BatchOutput execute(std::vector<Segment> segments, Vacated vacated = {});
  /// Feeds what is left, `chunk` tokens to a step, and returns the last sample.
  Sample finish(Sequence& sequence, Tokens chunk = all_tokens);
  Sample alone(std::uint64_t seed, int length, Tokens chunk = all_tokens);

 private:
  static constexpr Tokens pool_tokens = 4096;

  std::unique_ptr<Backend> backend_;
  Sampling sampling_;
  TokenId poison_token_;
  PoolExtent extent_;
  int next_page_ = 0;
  int next_slot_ = 0;
};

/// Calls `check` with the options of each real back end, and names it in any failure.
void on_every_backend(const std::function<void(const BackendOptions&)>& check);

/// The largest difference in a token's log-probability.
double distance(const Sample& left, const Sample& right);

}  // namespace serve::test
