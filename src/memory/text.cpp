#include <algorithm>
#include <array>
#include <functional>

#include <serve/core/random.hpp>
#include <serve/memory/text.hpp>

#include "src/memory/vectors.hpp"

namespace serve::detail {

void Text::add_run(bool is_real, std::uint64_t seed, Tokens first, Tokens length) {
  if (length == 0) return;
  const Run run{size() + length, is_real, seed, first - size()};
  const auto goes_on = [&](const Run& last) {
    return last.is_real == is_real && last.seed == seed && last.shift == run.shift;
  };
  (!runs_.empty() && goes_on(runs_.back()) ? runs_.back() : runs_.emplace_back()) = run;
}

void Text::append(std::span<const TokenId> ids) {
  add_run(true, 0, std::ssize(ids_), std::ssize(ids));
  ids_.insert(ids_.end(), ids.begin(), ids.end());
}

void Text::append(const Prompt& prompt) {
  append(prompt.real_ids());
  for (const auto [seed, first, end] : prompt.stretches()) {
    add_run(false, seed, first, end - first);
  }
}

void Text::append(const Text& other, Tokens from, Tokens to) {
  vocabulary_ = other.vocabulary_;
  for (const Run* run = other.run_at(from); from < to; ++run) {
    const Tokens length = std::min(run->end, to) - from;
    if (run->is_real) {
      append(std::span(other.ids_).subspan(from + run->shift, length));
    } else {
      add_run(false, run->seed, from + run->shift, length);
    }
    from += length;
  }
}

void Text::truncate(Tokens length) {
  runs_.resize(run_at(length - 1) - runs_.data() + 1);
  runs_.back().end = length;
  const auto last_real = std::find_if(runs_.rbegin(), runs_.rend(), [](const Run& run) { return run.is_real; });
  keep_front(ids_, last_real == runs_.rend() ? 0 : last_real->end + last_real->shift);
}

Text Text::slice(Tokens from, Tokens to) const {
  Text part;
  part.append(*this, from, to);
  return part;
}

const Text::Run* Text::run_at(Tokens position) const {
  return std::to_address(std::ranges::upper_bound(runs_, position, {}, &Run::end));
}

TokenId Text::token(const Run& run, Tokens position) const {
  const Tokens index = position + run.shift;
  return run.is_real ? ids_[index] : static_cast<TokenId>(random_below(run.seed, index, vocabulary_));
}

void Text::spell(Tokens from, std::span<TokenId> ids) const {
  const Run* run = run_at(from);
  for (TokenId& id : ids) {
    if (from == run->end) ++run;
    id = token(*run, from++);
  }
}

Tokens Text::common_length(Tokens from, const Text& other, Tokens other_from, Tokens most) const {
  const Run* ours = run_at(from);
  const Run* theirs = other.run_at(other_from);
  Tokens length = 0;
  while (length < most) {
    if (ours->end == from + length) ++ours;
    if (theirs->end == other_from + length) ++theirs;
    const Tokens stop = std::min({most, ours->end - from, theirs->end - other_from});
    const bool is_one_stretch = !ours->is_real && !theirs->is_real && ours->seed == theirs->seed &&
                                from + ours->shift == other_from + theirs->shift;
    if (is_one_stretch) length = stop;
    for (; length < stop; ++length) {
      if (token(*ours, from + length) != other.token(*theirs, other_from + length)) return length;
    }
  }
  return length;
}

/// No such hash is stored, so the standard library's will do, which is several times as fast as hash_token.
std::uint64_t Text::hash(Tokens from, Tokens count) const {
  std::array<TokenId, 64> room;  // NOLINT(cppcoreguidelines-pro-type-member-init): it is written before it is read.
  std::uint64_t sum = 0;
  for (Tokens done = 0; done < count; done += std::ssize(room)) {
    const std::span<TokenId> ids = std::span(room).first(std::min(count - done, std::ssize(room)));
    spell(from + done, ids);
    sum = scramble(sum) ^ std::hash<std::string_view>{}({reinterpret_cast<const char*>(ids.data()), ids.size_bytes()});
  }
  return sum;
}

void Text::add_keys(PageKey last, Tokens from, Tokens to, Tokens block_size, std::vector<PageKey>& keys) const {
  for (const Run* run = run_at(from); from + block_size <= to; from += block_size) {
    for (Tokens position = from; position < from + block_size; position = std::min(run->end, from + block_size)) {
      if (run->end == position) ++run;
      const Tokens count = std::min(run->end, from + block_size) - position;
      const std::uint64_t piece = run->is_real ? hash(position, count) : random_bits(run->seed, position + run->shift);
      last = PageKey{scramble(number(last) + count) ^ piece};
    }
    keys.push_back(last);
  }
}

PageKey key_of_salt(std::string_view salt) { return PageKey{std::hash<std::string_view>{}(salt)}; }

std::vector<PageKey> page_keys(const Text& text, Tokens tokens, std::string_view salt, Tokens block_size) {
  std::vector<PageKey> keys;
  keys.reserve(tokens / block_size);
  text.add_keys(key_of_salt(salt), 0, tokens, block_size, keys);
  return keys;
}

}  // namespace serve::detail
