#include "tools/server/api_request.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/engine/lifecycle.hpp"
#include "src/loader/fields.hpp"
#include "src/support/words.hpp"
#include "tools/server/http_server.hpp"
#include "tools/server/served_model.hpp"

namespace serve::detail {
namespace {

struct ChatPrompt {
  std::vector<TokenId> ids;
  bool opens_reasoning = false;
};

std::string read_content(const BodyFields& message, const Vocabulary& vocabulary) {
  const Json* content = message.find("content");
  if (content == nullptr || !content->is_array()) return message.text("content").value_or("");
  std::vector<std::string> texts;
  for (const Json& item : *content) {
    if (item.is_string()) {
      texts.push_back(item.get<std::string>());
      continue;
    }
    const BodyFields part(item, fmt::format("{}[{}]", message.path_of("content"), texts.size()));
    if (const std::string type = part.text("type").value_or("text"); type != "text") {
      part.refuse("type", fmt::format("is '{:.40}', and only text is supported", type));
    }
    part.require("text");
    texts.push_back(part.text("text").value_or(""));
  }
  return vocabulary.join(texts);
}

ChatMessage read_message(const BodyFields& message, const Vocabulary& vocabulary) {
  for (const char* key : {"tool_calls", "function_call", "audio"}) {
    if (const Json* value = message.find(key); value != nullptr && !value->empty()) {
      message.refuse(key, "is not supported, and would change the answer");
    }
  }
  message.require("role");
  const std::string role = message.text("role").value_or("");
  if (role != "assistant") message.require("content");
  const char* reasoning = message.find("reasoning") != nullptr ? "reasoning" : "reasoning_content";
  return {role, read_content(message, vocabulary), message.text(reasoning)};
}

/// As in vLLM, any effort but "none" switches thinking on in a model that has it. These templates know no degrees.
std::optional<bool> read_effort(const BodyFields& body, const Vocabulary& vocabulary) {
  static const std::vector<std::string> efforts{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  const std::optional<std::string> effort = body.text("reasoning_effort");
  if (!effort) return std::nullopt;
  if (std::ranges::count(efforts, *effort) == 0)
    body.refuse("reasoning_effort", fmt::format("must be one of {}", fmt::join(efforts, ", ")));
  return *effort != "none" && vocabulary.can_think();
}

ChatOptions read_chat_options(const BodyFields& body, const Vocabulary& vocabulary) {
  const BodyFields template_options = body.object("chat_template_kwargs");
  for (const auto& [key, value] : template_options.all().items()) {
    if (key != "enable_thinking") template_options.refuse(key, "is not supported; only 'enable_thinking' is");
  }
  const std::optional<bool> by_effort = read_effort(body, vocabulary);
  const std::optional<bool> by_switch = template_options.truth("enable_thinking");
  return {.thinking = by_switch ? by_switch : by_effort,
          .add_generation_prompt = body.truth("add_generation_prompt").value_or(true)};
}

/// Renders `messages` as the body's other fields ask. Throws ApiError for anything but text.
ChatPrompt read_chat(const BodyFields& body, const Vocabulary& vocabulary) {
  const Json& list = body.require("messages");
  if (!list.is_array() || list.empty()) body.refuse("messages", "must be a list of one or more messages");
  std::vector<ChatMessage> messages;
  for (const Json& item : list) {
    messages.push_back(read_message(BodyFields(item, fmt::format("messages[{}]", messages.size())), vocabulary));
  }
  const ChatOptions options = read_chat_options(body, vocabulary);
  const bool special = body.truth("add_special_tokens").value_or(false);  // The template has written them.
  return {vocabulary.encode(vocabulary.render(messages, options), special), vocabulary.opens_reasoning(options)};
}

/// The fields of OpenAI's and vLLM 0.36's APIs that we lack and that would change the reply, each with the values at
/// which it changes nothing. Clients send those as a matter of course.
constexpr std::string_view unsupported_fields = R"({
  "allowed_token_ids": [], "audio": [], "bad_words": [[]], "best_of": [1], "chat_template": [],
  "continue_final_message": [false], "documents": [[]], "ec_transfer_params": [{}], "frequency_penalty": [0],
  "function_call": ["none", "auto"], "functions": [[]], "guided_choice": [], "guided_grammar": [], "guided_json": [],
  "guided_regex": [], "include_reasoning": [true], "kv_transfer_params": [{}], "length_penalty": [1],
  "logit_bias": [{}], "logits_processors": [[]], "logprob_token_ids": [[]], "media_io_kwargs": [{}],
  "mm_payload": ["tensors"], "mm_processor_kwargs": [{}], "modalities": [["text"]], "prediction": [],
  "prompt_embeds": [], "prompt_logprobs": [], "repetition_detection": [], "response_format": [{"type": "text"}],
  "return_mm_kwargs": [true], "return_prompt_text": [false], "return_token_ids": [false],
  "return_token_offsets": [false], "return_tokens_as_token_ids": [false], "return_weight_versions": [false],
  "routed_experts_prompt_start": [0], "structured_outputs": [], "suffix": [""], "thinking_token_budget": [-1],
  "tool_choice": ["none", "auto"], "tools": [[]], "truncate_prompt_tokens": [], "truncation_side": [],
  "use_beam_search": [false], "verbosity": [], "vllm_xargs": [{}], "watermarking": [false],
  "web_search_options": []})";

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
  const bool special = body.truth("add_special_tokens").value_or(true);
  return {model.vocabulary.encode(text, special), text, static_cast<int>(model.vocabulary.encode("", special).size())};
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
  Sampling sampling = read_draw_settings(body, model.defaults.sampling);
  sampling.min_tokens = body.whole("min_tokens", {0, any_int.high}).value_or(0);
  const Json* seed = body.find("seed");
  if (seed != nullptr && (seed->is_number_unsigned() || *seed != -1)) {  // -1 stands for none.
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
  if (const std::optional<std::string> session = body.text("session_id", longest_label)) {
    settings.labels.conversation = static_cast<std::int64_t>(std::hash<std::string>{}(*session) >> 1);
  }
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
std::optional<Tokens> read_max_tokens(const BodyFields& body, const ApiRequest& request, Tokens model_length) {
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
  return asked;
}

void set_output_limit(const BodyFields& body, const ServedModel& model, ApiRequest& request) {
  constexpr Tokens completions_default = 16;
  Submission& settings = request.settings;
  const std::optional<Tokens> asked = read_max_tokens(body, request, model.engine.max_model_len);
  settings.max_tokens = asked.value_or(completions_default);
  if (!asked && request.endpoint == Endpoint::chat) {
    const Tokens room = model.engine.max_model_len - std::ssize(request.prompts.front().ids);
    settings.max_tokens = std::min(room, model.defaults.chat_max_tokens.value_or(room));
    const Tokens length = std::max(made_up_answer_length, settings.sampling.min_tokens);
    if (model.makes_text_up() && !settings.ignore_eos && length < settings.max_tokens) settings.output_length = length;
  }
  if (settings.sampling.min_tokens > settings.max_tokens) {
    body.refuse("min_tokens", fmt::format("is above the output's limit of {}", settings.max_tokens));
  }
}

void check_size_of_reply(const BodyFields& body, const ApiRequest& request, const Vocabulary& vocabulary) {
  Tokens tokens = 0;
  Bytes text = 0;
  for (const ApiPrompt& prompt : request.prompts) {
    tokens += std::ssize(prompt.ids);
    for (std::size_t i = 0; request.echo && i < prompt.ids.size(); ++i) {
      text += std::ssize(vocabulary.bytes(prompt.ids[i]));
    }
  }
  if (tokens * (request.choices - 1) > most_repeated_tokens) {
    body.refuse("n", fmt::format("would repeat {} tokens of prompts, and the limit is {}",
                                 tokens * (request.choices - 1), most_repeated_tokens));
  }
  if (text * request.choices > most_echoed_bytes) {
    body.refuse("echo", fmt::format("would send more than the limit of {}", format_size(most_echoed_bytes)));
  }
  const std::optional<int> top = request.settings.sampling.logprobs;
  if (request.echo && top && tokens * request.choices * (*top + 1) > most_echoed_logprobs) {
    body.refuse("echo", fmt::format("would list more than the limit of {} log-probabilities", most_echoed_logprobs));
  }
}

}  // namespace

Sampling read_draw_settings(const BodyFields& fields, Sampling defaults) {
  constexpr double hottest = 1e6;
  Sampling sampling = defaults;
  sampling.temperature = fields.real("temperature", {0, hottest}).value_or(defaults.temperature);
  sampling.top_k =
      std::max<int>(0, fields.whole("top_k", {-1, any_int.high}).value_or(defaults.top_k));  // -1 too keeps all.
  sampling.top_p = fields.real("top_p", {0, 1}).value_or(defaults.top_p);
  if (sampling.top_p == 0) fields.refuse("top_p", "must be above 0");
  sampling.min_p = fields.real("min_p", {0, 1}).value_or(defaults.min_p);
  sampling.presence_penalty = fields.real("presence_penalty", {-2, 2}).value_or(defaults.presence_penalty);
  sampling.repetition_penalty = fields.real("repetition_penalty", {0.01, 100}).value_or(defaults.repetition_penalty);
  return sampling;
}

ApiRequest read_request(Endpoint endpoint, const BodyFields& body, const ServedModel& model) {
  check_model_name(body, model);
  refuse_unsupported(body);
  ApiRequest request{.endpoint = endpoint, .settings = read_settings(endpoint, body, model)};
  request.choices = body.whole("n", {1, most_choices}).value_or(1);
  request.echo = body.truth("echo").value_or(false);
  request.stream = body.truth("stream").value_or(false);
  request.stream_interval = body.whole("stream_interval", {1, any_int.high}).value_or(1);
  request.id = body.text("request_id", longest_label).value_or("");
  const BodyFields stream_options = body.object("stream_options");
  request.usage_at_end = stream_options.truth("include_usage").value_or(false);
  request.usage_throughout = request.usage_at_end && stream_options.truth("continuous_usage_stats").value_or(false);
  request.text.stops = read_stop_strings(body);
  request.text.min_tokens = request.settings.sampling.min_tokens;
  request.text.keep_stop = body.truth("include_stop_str_in_output").value_or(false);
  request.text.special = body.truth("skip_special_tokens").value_or(model.defaults.skip_special_tokens)
                             ? SpecialTokens::skip
                             : SpecialTokens::keep;

  if (endpoint == Endpoint::chat) {
    if (request.echo) body.refuse("echo", "works only in /v1/completions");
    const ChatPrompt chat = read_chat(body, model.vocabulary);
    request.prompts.push_back({.ids = chat.ids});
    if (!model.makes_text_up()) request.text.reasoning = chat.opens_reasoning ? Reasoning::open : Reasoning::possible;
  } else {
    request.prompts = read_prompts(body, model);
  }
  set_output_limit(body, model, request);
  check_size_of_reply(body, request, model.vocabulary);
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

RequestDefaults read_generation_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "generation_config.json";
  if (!exists(file)) return {};
  const Json json = read_object(file);
  try {
    const BodyFields config(json);
    if (config.real("frequency_penalty", {-2, 2}).value_or(0) != 0)
      config.refuse("frequency_penalty", "is not supported");
    return {.sampling = read_draw_settings(config, RequestDefaults{}.sampling),
            .chat_max_tokens = config.whole("max_new_tokens", {1, std::numeric_limits<int>::max()}),
            .skip_special_tokens = config.truth("skip_special_tokens").value_or(true)};
  } catch (const ApiError& error) {
    throw InputError(file.string() + ": " + error.what() + "; --generation-config vllm leaves the file aside");
  }
}

}  // namespace serve::detail
