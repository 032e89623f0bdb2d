#include "tools/server/api_error.hpp"

#include "tools/server/wire.hpp"

namespace serve::detail {
namespace {

const char* error_type(HttpStatus status) {
  if (status == HttpStatus::unauthorized) return "authentication_error";
  if (status == HttpStatus::not_found) return "not_found_error";
  if (status == HttpStatus::too_many_requests) return "rate_limit_error";
  return status >= HttpStatus::internal_error ? "server_error" : "invalid_request_error";
}

}  // namespace

std::string ApiError::body() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Json error{
      {"message", what()}, {"type", error_type(status)}, {"param", or_null(field)}, {"code", or_null(code)}};
  return ascii_text({{"error", error}});
}

}  // namespace serve::detail
