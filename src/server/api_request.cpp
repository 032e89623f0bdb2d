#include "src/server/api_request.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/engine/intake.hpp"
#include "src/server/api_error.hpp"
#include "src/server/chat_request.hpp"

namespace serve::detail {
namespace {

/// The fields of OpenAI's and vLLM's APIs that we lack and that would change the answer, each with the values at which
/// it changes nothing. Clients send those as a matter of course.
constexpr std::string_view unsupported_fields = R"({
  "allowed_token_ids": [], "audio": [], "bad_words": [[]], "best_of": [1], "chat_template": [],
  "continue_final_message": [false], "documents": [[]], "frequency_penalty": [0], "function_call": ["none", "auto"],
  "functions": [[]], "guided_choice": [], "guided_grammar": [], "guided_json": [], "guided_regex": [],
  "include_reasoning": [true], "length_penalty": [1], "logit_bias": [{}], "logits_processors": [[]], "min_tokens": [0],
  "modalities": [["text"]], "prediction": [], "prompt_embeds": [], "prompt_logprobs": [], "reasoning_effort": [],
  "repetition_detection": [], "repetition_penalty": [1], "response_format": [{"type": "text"}],
  "return_token_ids": [false], "return_tokens_as_token_ids": [false], "structured_outputs": [], "suffix": [""],
  "tool_choice": ["none", "auto"], "tools": [[]], "truncate_prompt_tokens": [], "use_beam_search": [false],
  "verbosity": [], "web_search_options": []})";

constexpr Bounds any_int{std::numeric_limits<int>::min(), std::numeric_limits<int>::max()};

void refuse_unsupported(const BodyFields& body) {
  static const Json fields = Json::parse(unsupported_fields);
  for (const auto& [name, harmless] : fields.items()) {
    const Json* value = body.find(name);
    if (value != nullptr && std::find(harmless.begin(), harmless.end(), *value) == harmless.end()) {
      body.refuse(name, "is not supported, and would change the answer");
    }
  }
}

ApiPrompt read_prompt(const BodyFields& body, const Json& prompt, const ServedModel& model) {
  if (!prompt.is_string() && !prompt.is_array()) {
    body.refuse("prompt", "must be a string, a list of token ids, or a list of either");
  }
  if (prompt.is_array()) return {.ids = body.token_ids("prompt", prompt, model.shape.vocabulary)};
  const auto& text = prompt.get_ref<const std::string&>();
  return {model.vocabulary.encode(text, body.truth("add_special_tokens").value_or(true)), text};
}

std::vector<ApiPrompt> read_prompts(const BodyFields& body, const ServedModel& model) {
  const Json& given = body.require("prompt");
  if (!given.is_array() || given.empty() || given.front().is_number()) return {read_prompt(body, given, model)};
  if (given.size() > most_prompts) body.refuse("prompt", fmt::format("has more than {} prompts", most_prompts));
  std::vector<ApiPrompt> prompts;
  for (const Json& prompt : given) {
    prompts.push_back(read_prompt(body, prompt, model));
  }
  return prompts;
}

std::optional<int> read_logprobs(Endpoint endpoint, const BodyFields& body) {
  constexpr Bounds bounds{0, most_top_logprobs};
  if (endpoint == Endpoint::completions) {
    if (const Json* value = body.find("logprobs"); value != nullptr && *value == false) return std::nullopt;
    return body.whole("logprobs", bounds);
  }
  const std::int64_t top = body.whole("top_logprobs", bounds).value_or(0);
  if (body.truth("logprobs").value_or(false)) return top;
  if (top > 0) body.refuse("top_logprobs", "needs 'logprobs' to be true");
  return std::nullopt;
}

Sampling read_sampling(Endpoint endpoint, const BodyFields& body, const ServedModel& model) {
  constexpr double hottest = 1e6;
  Sampling sampling;
  sampling.temperature = body.real("temperature", {0, hottest}).value_or(1);
  sampling.top_k = std::max<int>(0, body.whole("top_k", {-1, any_int.high}).value_or(0));  // -1 too keeps all.
  sampling.top_p = body.real("top_p", {0, 1}).value_or(1);
  if (sampling.top_p == 0) body.refuse("top_p", "must be above 0");
  sampling.min_p = body.real("min_p", {0, 1}).value_or(0);
  sampling.presence_penalty = body.real("presence_penalty", {-2, 2}).value_or(0);
  if (const Json* seed = body.find("seed")) {
    sampling.seed =
        seed->is_number_integer() ? seed->get<std::uint64_t>() : body.whole("seed", {-0x1p53, 0x1p53}).value_or(0);
  }
  sampling.logprobs = read_logprobs(endpoint, body);
  if (sampling.logprobs && !model.engine.backend.has_tensors) {
    body.refuse("logprobs", "does not work on the sim back end, which has no tensors");
  }
  return sampling;
}

Submission read_settings(Endpoint endpoint, const BodyFields& body, const ServedModel& model) {
  Submission settings{.sampling = read_sampling(endpoint, body, model)};
  settings.ignore_eos = body.truth("ignore_eos").value_or(false);
  if (const Json* ids = body.find("stop_token_ids")) {
    settings.stop_tokens = body.token_ids("stop_token_ids", *ids, model.shape.vocabulary);
    if (ids->size() > most_stops) body.refuse("stop_token_ids", fmt::format("has more than {} ids", most_stops));
  }
  settings.cache_salt = body.text("cache_salt", longest_label).value_or("");
  settings.labels.tenant = body.text("user", longest_label).value_or("");
  settings.labels.priority = body.whole("priority", any_int).value_or(0);
  return settings;
}

std::vector<std::string> read_stop_strings(const BodyFields& body) {
  const Json* given = body.find("stop");
  if (given == nullptr) return {};
  std::vector<std::string> stops;
  for (const Json& stop : *given) {  // A string is a list of itself.
    stops.push_back(stop.is_string() ? stop.get<std::string>() : "");
    if (given->is_object() || stops.back().empty() || std::ssize(stops.back()) > longest_label ||
        stops.size() > most_stops) {
      body.refuse("stop", fmt::format("must be a string of 1 to {} bytes, or a list of at most {} of them",
                                      longest_label, most_stops));
    }
  }
  return stops;
}

/// Checks that each prompt fits the model together with it.
Tokens read_max_tokens(const BodyFields& body, const ApiRequest& request, Tokens model_length) {
  constexpr Tokens completions_default = 16;
  const bool chat = request.endpoint == Endpoint::chat;
  const std::string key = body.find("max_completion_tokens") != nullptr ? "max_completion_tokens" : "max_tokens";
  const std::optional<Tokens> asked = body.whole(key, {request.echo ? 0.0 : 1.0, any_int.high});
  for (const ApiPrompt& prompt : request.prompts) {
    const std::string field = chat ? "messages" : "prompt";
    if (prompt.ids.empty()) body.refuse(field, "is empty");
    if (std::ssize(prompt.ids) + asked.value_or(1) > model_length) {
      throw ApiError(HttpStatus::bad_request,
                     fmt::format("the model's maximum context length is {} tokens, but the prompt has {} and the "
                                 "output may have {}",
                                 model_length, prompt.ids.size(), asked.value_or(1)),
                     std::ssize(prompt.ids) >= model_length ? field : key, "context_length_exceeded");
    }
  }
  return asked.value_or(chat ? model_length - std::ssize(request.prompts.front().ids) : completions_default);
}

}  // namespace

ApiRequest read_request(Endpoint endpoint, const BodyFields& body, const ServedModel& model) {
  check_model_name(body, model);
  refuse_unsupported(body);
  ApiRequest request{.endpoint = endpoint, .settings = read_settings(endpoint, body, model)};
  request.choices = body.whole("n", {1, most_choices}).value_or(1);
  request.echo = body.truth("echo").value_or(false);
  request.stream = body.truth("stream").value_or(false);
  const BodyFields stream_options = body.object("stream_options");
  request.usage_at_end = stream_options.truth("include_usage").value_or(false);
  request.usage_throughout = request.usage_at_end && stream_options.truth("continuous_usage_stats").value_or(false);
  request.text.stops = read_stop_strings(body);
  request.text.keep_stop = body.truth("include_stop_str_in_output").value_or(false);
  request.text.special = body.truth("skip_special_tokens").value_or(true) ? SpecialTokens::skip : SpecialTokens::keep;

  if (endpoint == Endpoint::chat) {
    if (request.echo) body.refuse("echo", "works only in /v1/completions");
    const ChatPrompt chat = read_chat(body, model.vocabulary);
    request.prompts.push_back({.ids = chat.ids});
    request.text.reasoning = chat.opens_reasoning ? Reasoning::open : Reasoning::possible;
  } else {
    request.prompts = read_prompts(body, model);
  }
  request.settings.max_tokens = read_max_tokens(body, request, model.engine.max_model_len);
  // The engine throws at a malformed request, which would end the server.
  check_submission({.prompt = {0}, .sampling = request.settings.sampling}, model.shape);
  return request;
}

std::vector<TokenId> read_tokens(const BodyFields& body, const ServedModel& model) {
  if (body.find("messages") != nullptr) {
    refuse_unsupported(body);
    return read_chat(body, model.vocabulary).ids;
  }
  if (!body.require("prompt").is_string()) body.refuse("prompt", "must be a string");
  return read_prompt(body, body.require("prompt"), model).ids;
}

void check_model_name(const BodyFields& body, const ServedModel& model) {
  const std::string name = body.text("model").value_or("");
  if (name.empty() || std::ranges::count(model.names, name) > 0) return;
  throw ApiError(HttpStatus::not_found,
                 fmt::format("the model '{:.100}' is not served here, only '{}'", name, fmt::join(model.names, "', '")),
                 "model", "model_not_found");
}

}  // namespace serve::detail
