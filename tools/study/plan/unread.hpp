#pragma once

#include <serve/study/catalogue.hpp>

#include "tools/study/plan/manifest.hpp"

namespace serve::detail::studies {

/// Refuses, at its place, a setting that is not at its default and that no point of any part reads.
void refuse_unread_settings(const Manifest& manifest, const Settings& overrides, const Catalogue& policies);

}  // namespace serve::detail::studies
