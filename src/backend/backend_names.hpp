#pragma once

#include <string>
#include <vector>

namespace serve::detail {

/// What `--backend` takes.
inline std::vector<std::string> backend_names() { return {"cpu", "cuda", "reference", "sim"}; }

}  // namespace serve::detail
