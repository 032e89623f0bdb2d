#include <serve/core/version.hpp>

namespace serve {

std::string_view version() { return SERVE_VERSION; }

}  // namespace serve
