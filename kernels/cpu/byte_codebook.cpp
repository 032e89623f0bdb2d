#include "kernels/cpu/byte_codebook.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include <serve/quant/rounding.hpp>

namespace serve::detail {

ByteCodebook ByteCodebook::nearest_to(const Codebook& codebook) {
  constexpr int count = std::size(Codebook{}.entries);
  const float largest = std::abs(extreme(codebook.entries, count));
  ByteCodebook best;
  double least = std::numeric_limits<double>::infinity();
  // Every ratio of small whole numbers is exact for one of these, and any other table fits some better than others.
  for (int top = reach; top > reach / 2; --top) {
    ByteCodebook candidate{.unit = largest / static_cast<float>(top)};
    double error = 0;
    for (int i = 0; i < count; ++i) {
      const double steps = largest == 0 ? 0 : double{codebook.entries[i]} * top / largest;
      const int code = nearest_code(static_cast<float>(steps), -reach, reach);
      candidate.entries[i] = static_cast<std::uint8_t>(code + bias);
      error = std::max(error, std::abs(steps - code) / top);
    }
    if (error < least) {
      least = error;
      best = candidate;
    }
  }
  return best;
}

}  // namespace serve::detail
