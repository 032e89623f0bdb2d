#pragma once

#include <string>

#include <serve/study/catalogue.hpp>

namespace serve::detail {

/// Whether these parts of a cache policy leave prefix reuse to the default, by naming neither an order of eviction nor
/// `none`. If `--cache snapkv` turned it off, a comparison with the default would change two things.
bool leaves_reuse_open(const Catalogue& policies, const std::string& cache);

}  // namespace serve::detail
