#pragma once

#include <string>
#include <utility>

#include <serve/core/error.hpp>

namespace serve::detail {

enum class HttpStatus {
  ok = 200,
  bad_request = 400,
  unauthorized = 401,
  not_found = 404,
  method_not_allowed = 405,
  too_large = 413,
  address_too_long = 414,
  too_many_requests = 429,
  internal_error = 500,
  unavailable = 503,
};

/// Why one request gets no answer. The server goes on.
class ApiError : public Error {
 public:
  /// `field` is the one at fault, if there is one; `code` is OpenAI's name for the error, where it has one.
  ApiError(HttpStatus status, const std::string& message, std::string field = {}, std::string code = {})
      : Error(message), status(status), field(std::move(field)), code(std::move(code)) {}

  /// In OpenAI's shape: {"error": {"message", "type", "param", "code"}}.
  std::string body() const;

  HttpStatus status;
  std::string field;
  std::string code;
};

}  // namespace serve::detail
