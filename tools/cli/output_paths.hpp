#pragma once

#include <string>
#include <vector>

#include "src/results/settings.hpp"

namespace serve::detail {

/// Throws InputError if one of a command's outputs is another of them, or one of its inputs, however the two are
/// spelled. An empty path is a flag that was not given, and an input that is no file is a name.
void require_separate_files(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs);

bool is_standard_output(const std::string& path);

/// The files that a model or a tokenizer is made of, if `name` is their folder, and else `name` itself.
std::vector<std::string> files_of_model(const std::string& name);
/// Whatever the engine's flags may name as a file to read, and `others`.
std::vector<std::string> inputs_of(const EngineSettings& settings, std::vector<std::string> others = {});

}  // namespace serve::detail
