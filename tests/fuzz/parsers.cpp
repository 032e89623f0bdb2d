#include "tests/fuzz/parsers.hpp"

#include <fstream>

#include <serve/engine.hpp>
#include <serve/policies/cache/lru.hpp>
#include <serve/policies/quant/bf16.hpp>
#include <serve/policies/scheduler/vllm_v1.hpp>
#include <serve/sim/profile.hpp>
#include <serve/study/metrics.hpp>
#include <serve/study/workloads.hpp>

#include "src/loader/safetensors.hpp"
#include "src/text/chat_rules.hpp"
#include "src/text/unicode.hpp"
#include "tools/server/api_request.hpp"
#include "tools/server/http_server.hpp"
#include "tools/study/plan/plan.hpp"

namespace serve::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* tiny_folder = SERVE_SOURCE_DIR "/tests/data/tiny-qwen3.5";

/// Not through write_file, whose wait for the disk would take nearly all of a fuzzer's time.
fs::path saved(const fs::path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

void require(bool holds, const char* what) {
  if (!holds) throw Error(what);
}

const Model& tiny_shape() {
  static const Model model = open_model_shape(tiny_folder);
  return model;
}

EngineInfo simulate(const Model& model, const Workload& workload, EngineOptions options = {.device = "a100"}) {
  options.backend = "sim";
  Engine<VllmV1, Lru, Bf16> engine{model, options};
  const Result result = engine.run(workload);
  const Metrics metrics = measure(result, workload);
  require(metrics.completed + metrics.failed == std::ssize(workload.arrivals), "a request is lost");
  require(std::isfinite(metrics.duration), "the run takes for ever");
  return result.engine;
}

Workload two_requests() { return make_workload({.num_prompts = 2, .input_len = 20, .output_len = 2}); }

void read_safetensors(std::string_view bytes, const fs::path& scratch) {
  const detail::SafetensorsFile file(saved(scratch / "model.safetensors", bytes));
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.float_bytes() == 0) continue;
    std::vector<float> values(tensor.bytes / tensor.float_bytes());
    file.read(tensor, 0, std::ssize(values), values.data());
  }
}

void read_config(std::string_view bytes, const fs::path& scratch) {
  saved(scratch / "config.json", bytes);
  simulate(open_model_shape(scratch), two_requests());
}

void read_tokenizer(std::string_view bytes, const fs::path& scratch) {
  saved(scratch / "tokenizer.json", bytes);
  const Tokenizer tokenizer = Tokenizer::load(scratch);
  tokenizer.decode(tokenizer.encode("It's 42  aab\n\n<|end|> café 東京"));
}

/// As a chat template, and as a prompt.
void read_text(std::string_view bytes, const fs::path& /*scratch*/) {
  detail::recognise_template(bytes);
  static const Tokenizer tokenizer = Tokenizer::load(SERVE_SOURCE_DIR "/tests/data/tokenizers/llama3-style");
  require(tokenizer.decode(tokenizer.encode(bytes)) == bytes, "a text does not come back from its tokens");
  const std::string normal = detail::to_nfc(bytes);
  require(detail::to_nfc(normal) == normal, "normalising twice changes a text");
}

void read_trace(std::string_view bytes, const fs::path& scratch) {
  const Workload workload = make_workload({.trace = {.source = saved(scratch / "trace", bytes)}});
  // The model's length bounds the steps of each request.
  if (workload.arrivals.size() <= 16) simulate(tiny_shape(), workload, {.device = "a100", .max_model_len = 64});
}

void read_manifest(std::string_view bytes, const fs::path& scratch) {
  const detail::studies::Manifest manifest = detail::studies::load_manifest(saved(scratch / "study.toml", bytes));
  for (const detail::studies::Part& part : manifest.parts) {
    detail::studies::make_plan(part);
  }
}

void read_profile(std::string_view bytes, const fs::path& /*scratch*/) {
  const auto profile = std::make_shared<const DeviceProfile>(parse_profile(bytes, "profile.toml"));
  const std::string written = to_toml(*profile);
  try {
    require(to_toml(parse_profile(written, "profile.toml")) == written, "a profile changes when it is written");
  } catch (const InputError& error) {
    throw Error(std::string("a profile that we wrote is refused: ") + error.what());
  }
  simulate(tiny_shape(), two_requests(), {.profile = profile});
}

void read_request(std::string_view bytes, const fs::path& /*scratch*/) {
  static const detail::ServedModel model{
      {"tiny"}, tiny_shape().shape, simulate(tiny_shape(), two_requests()), detail::Vocabulary::load(tiny_folder)};
  const detail::Json json = detail::parse_json(bytes, "the body");
  const detail::BodyFields body(json);
  if (body.find("add_special_tokens") != nullptr) detail::read_tokens(body, model);
  const bool is_chat = body.find("messages") != nullptr;
  detail::read_request(is_chat ? detail::Endpoint::chat : detail::Endpoint::completions, body, model);
}

}  // namespace

bool FuzzedParser::accepts(std::string_view bytes, const fs::path& scratch) const {
  try {
    read(bytes, scratch);
    return true;
  } catch (const InputError&) {
    return false;
  } catch (const detail::ApiError&) {
    return false;
  }
}

std::span<const FuzzedParser> fuzzed_parsers() {
  static constexpr FuzzedParser parsers[] = {
      {"config", read_config},           {"manifest", read_manifest},
      {"profile", read_profile},         {"request", read_request},
      {"safetensors", read_safetensors}, {"text", read_text},
      {"tokenizer", read_tokenizer},     {"trace", read_trace},
  };
  return parsers;
}

}  // namespace serve::test
