#pragma once

#include <serve/model/shape.hpp>

namespace serve::test {

/// Applies `edit` to each mixer or feed-forward of a kind.
template <class Kind>
void edit_each(ModelShape& shape, const auto& edit) {
  const auto visit = [&]<class Half>(Half& half) {
    if constexpr (std::is_same_v<Half, Kind>) edit(half);
  };
  for (Layer& layer : shape.layers) {
    std::visit(visit, layer.mixer);
    std::visit(visit, layer.feed_forward);
  }
}

template <class Kind>
void set_each(ModelShape& shape, const Kind& value) {
  edit_each<Kind>(shape, [&](Kind& old) { old = value; });
}

}  // namespace serve::test
