#include "tools/server/generation.hpp"

#include <algorithm>
#include <iterator>

#include <serve/core/random.hpp>

namespace serve::detail {

void Delta::append(Delta later) {
  choice = later.choice;
  first = first || later.first;
  text.append(later.text);
  std::ranges::move(later.tokens, std::back_inserter(tokens));
  ending = later.ending;
  stop_string = std::move(later.stop_string);
}

Generation::Generation(ApiRequest request, const Vocabulary& vocabulary, EngineLoop& loop, Wake wake)
    : request_(std::move(request)),
      vocabulary_(&vocabulary),
      loop_(&loop),
      wake_(std::move(wake)),
      echoes_(request_.prompts.size()),
      unfinished_(std::ssize(request_.prompts) * request_.choices) {
  loop.check_room(unfinished_);  // Before anything is copied for each choice.
  choices_.resize(unfinished_, {.text = {vocabulary, request_.text}});
  for (const ApiPrompt& prompt : request_.prompts) {
    usage_.prompt += std::ssize(prompt.ids);
  }
  if (request_.echo) echo_prompts();
  if (request_.echo && request_.settings.sampling.logprobs) score_prompts();
  if (unscored_ == 0) start();
}

Generation::~Generation() {
  if (order_ && !done()) loop_->cancel(order_);
}

std::vector<Delta> Generation::next() {
  if (unscored_ > 0) take_scores();
  if (unscored_ > 0) return {};
  std::vector<Delta> deltas;
  if (request_.settings.max_tokens == 0) {
    for (int choice = 0; !done(); ++choice, --unfinished_) {
      deltas.push_back(begin(choice));
      deltas.back().ending = Ending::length;
    }
    return deltas;
  }
  for (Update& update : order_->mailbox.take()) {
    // After a stop string, the engine goes on until it hears of it.
    if (!choices_[update.sequence].ended) deltas.push_back(take(std::move(update)));
  }
  return deltas;
}

void Generation::start() {
  if (request_.settings.max_tokens == 0) return;
  std::vector<Submission> requests;
  for (const ApiPrompt& prompt : request_.prompts) {
    for (int i = 0; i < request_.choices; ++i) {
      Submission& request = requests.emplace_back(request_.settings);
      request.prompt = prompt.ids;
      // As the engine derives a stream from its own seed, so the first choice is what `generate --seed` gives.
      if (std::optional<std::uint64_t>& seed = request.sampling.seed) seed = random_bits(*seed, i);
    }
  }
  order_ = loop_->place(std::move(requests), wake_);
}

void Generation::echo_prompts() {
  const TextRules verbatim{.special = SpecialTokens::keep};
  for (std::size_t i = 0; i < echoes_.size(); ++i) {
    const ApiPrompt& prompt = request_.prompts[i];
    Delta& echo = echoes_[i];
    ChoiceText text(*vocabulary_, verbatim);
    // Normalising may have lengthened the text that the tokens spell.
    const std::int64_t length = prompt.text.empty() ? all_tokens : count_characters(prompt.text);
    for (int place = 0; place < std::ssize(prompt.ids); ++place) {
      const TokenId token = prompt.ids[place];
      if (request_.settings.sampling.logprobs) echo.tokens.push_back({{token}, std::min(text.length(), length), false});
      if (place >= prompt.added) echo.text.append(text.push(token));
    }
    echo.text.append(text.finish());
    if (!prompt.text.empty()) echo.text.content = prompt.text;
  }
}

/// The engine gives log-probabilities only for outputs, so each prompt is forced as the output of its first token.
void Generation::score_prompts() {
  std::vector<Submission> requests;
  for (std::size_t i = 0; i < echoes_.size(); ++i) {
    const std::vector<TokenId>& ids = request_.prompts[i].ids;
    if (ids.size() == 1) continue;
    requests.push_back({.prompt = {ids.front()},
                        .max_tokens = std::ssize(ids) - 1,
                        .sampling = {.logprobs = request_.settings.sampling.logprobs},
                        .ignore_eos = true,
                        .forced_output = std::vector(ids.begin() + 1, ids.end()),
                        .cache_salt = request_.settings.cache_salt,
                        .labels = request_.settings.labels});
    next_scored_.push_back(echoes_[i].tokens.begin() + 1);
    unscored_ += requests.back().max_tokens;
  }
  if (unscored_ > 0) order_ = loop_->place(std::move(requests), wake_);
}

void Generation::take_scores() {
  for (Update& update : order_->mailbox.take()) {
    ListedToken& token = *next_scored_[update.sequence]++;
    token.sample = std::move(update.sample);
    token.scored = true;
    --unscored_;
  }
  if (unscored_ > 0) return;
  order_.reset();
  start();
}

Delta Generation::begin(int choice) {
  Delta delta = echoes_[choice / request_.choices];
  delta.choice = choice;
  delta.first = true;
  choices_[choice].begun = true;
  choices_[choice].echoed = count_characters(delta.text.content);
  return delta;
}

Delta Generation::take(Update update) {
  Choice& choice = choices_[update.sequence];
  Delta delta = choice.begun ? Delta{.choice = update.sequence} : begin(update.sequence);
  if (delta.first && update.sequence % request_.choices == 0) usage_.cached += update.cached;
  ++usage_.completion;
  ++choice.generated;
  const TokenId token = update.sample.token;
  if (request_.settings.sampling.logprobs) {
    delta.tokens.push_back({std::move(update.sample), choice.echoed + choice.text.length()});
  }
  if (update.ending != Ending::stop || request_.text.keep_stop) delta.text.append(choice.text.push(token));
  if (update.ending) delta.text.append(choice.text.finish());
  delta.ending = update.ending;
  if (update.ending && request_.settings.output_length) delta.ending = Ending::stop;  // A made-up answer is over.
  if (const std::string* stop = choice.text.stop_string()) {
    if (!update.ending) loop_->finish_early(order_, update.sequence, choice.generated);
    delta.ending = Ending::stop;
    delta.stop_string = *stop;
  }
  choice.ended = delta.ending.has_value();
  unfinished_ -= choice.ended ? 1 : 0;
  return delta;
}

}  // namespace serve::detail
