#pragma once
// The contract of a quantization scheme. docs/quantization.md has a complete example.

#include <tuple>

#include <serve/core/parameters.hpp>
#include <serve/policy/joined.hpp>
#include <serve/quant/codec_table.hpp>

namespace serve {

/// A scheme says which codecs store what; whatever it leaves alone keeps the table's default. Write the parameter as
/// `auto& table`, so that a device back end can see the codecs' types too.
template <class Q>
concept QuantScheme = requires(const Q scheme, CodecTable& table) { scheme.choose(table); };

/// Joins schemes. Where two choose a codec for the same thing, the later one wins.
template <class... Parts>
struct Quant : detail::Joined<Parts...> {
  void choose(auto& table) const {
    static_assert((QuantScheme<Parts> && ...),
                  "A part of a Quant needs a public `void choose(auto& table) const`. See docs/quantization.md.");
    if constexpr ((QuantScheme<Parts> && ...)) {
      std::apply([&](const Parts&... part) { (part.choose(table), ...); }, this->parts());
    }
  }
};

}  // namespace serve
