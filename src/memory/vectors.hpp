#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

namespace serve::detail {

/// Moves up to `count` elements from the front of `from` into a vector of their own.
template <class T>
std::vector<T> take_front(std::vector<T>& from, std::int64_t count) {
  const auto cut = std::make_move_iterator(from.begin() + std::min(count, std::ssize(from)));
  std::vector<T> front(std::make_move_iterator(from.begin()), cut);
  from = std::vector<T>(cut, std::make_move_iterator(from.end()));
  return front;
}

/// Shortens a vector to at most `count`, and gives its memory back once most is unused.
template <class T>
void keep_front(std::vector<T>& values, std::int64_t count) {
  values.resize(std::min(count, std::ssize(values)));
  if (values.capacity() > 2 * values.size()) values.shrink_to_fit();
}

}  // namespace serve::detail
