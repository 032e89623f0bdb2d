#pragma once

#include <stdexcept>

namespace serve {

/// A run that failed. `servelab` prints the message and exits with 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake in what the user gave. The message is one line that names the file, the place and the cause;
/// `servelab` exits with 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A policy broke a rule of its contract. The message names the policy, the step and the rule.
class PolicyError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// A scheduler used the prefix cache, and the engine has none. The conformance kit answers it by supplying one.
class NeedsPrefixCache : public PolicyError {
 public:
  using PolicyError::PolicyError;
};

}  // namespace detail
}  // namespace serve
