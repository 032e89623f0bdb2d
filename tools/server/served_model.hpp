#pragma once

#include <string>
#include <vector>

#include <serve/engine/result.hpp>
#include <serve/model/shape.hpp>

#include "tools/server/request_defaults.hpp"
#include "tools/server/vocabulary.hpp"

namespace serve::detail {

/// What a request is checked against. Nothing in it changes while the server runs.
struct ServedModel {
  std::vector<std::string> names;  ///< Replies give the first.
  ModelShape shape;
  EngineInfo engine;
  Vocabulary vocabulary;
  RequestDefaults defaults;

  /// Such text never closes a reasoning, and never comes to an end by itself.
  bool makes_text_up() const { return !engine.backend.has_tensors || engine.synthetic_weights; }
};

}  // namespace serve::detail
