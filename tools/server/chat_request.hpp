#pragma once

#include <vector>

#include "tools/server/body_fields.hpp"
#include "tools/server/vocabulary.hpp"

namespace serve::detail {

struct ChatPrompt {
  std::vector<TokenId> ids;
  bool opens_reasoning = false;
};

/// Renders `messages` as the body's other fields ask. Throws ApiError for anything but text.
ChatPrompt read_chat(const BodyFields& body, const Vocabulary& vocabulary);

}  // namespace serve::detail
