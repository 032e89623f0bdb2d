#include "tests/kernels/rig.hpp"

#include <cmath>

#include <serve/model/footprint.hpp>

namespace serve::test {

Rig::Rig(const ModelShape& shape, CodecTable codecs, BackendOptions options, int threads, Tokens block_size)
    : sampling_{.logprobs = shape.vocabulary},
      poison_token_(shape.vocabulary - 1),
      extent_{.block_size = fitting_block_size(codecs, block_size), .slots = slots, .saved_states = slots} {
  extent_.pages = pool_tokens / extent_.block_size;
  Tensors tensors = tensors_for(shape);
  std::vector<float>& embedding = tensors.at("embed_tokens.weight");
  std::fill(embedding.end() - shape.hidden, embedding.end(), std::nanf(""));
  codecs.set_weights(Role::embedding, Fp32Codec{});
  Model model = model_with(shape, std::move(tensors));
  model.text_vocabulary = poison_token_;
  options.threads = threads;
  backend_ = make_backend(model, codecs, options);
  backend_->reserve(extent_);
}

Sequence Rig::sequence(std::uint64_t seed, int length) {
  Sequence sequence{.slot = SlotId(next_slot_++ % slots)};
  for (int i = 0; i < length; ++i) {
    sequence.tokens.push_back(static_cast<TokenId>(random_bits(seed, i) % poison_token_));
    if (i % extent_.block_size == 0) sequence.pages.push_back(PageId(next_page_++ % extent_.pages));
  }
  std::ranges::sort(sequence.pages, {}, [](PageId page) { return scramble(number(page)); });
  return sequence;
}

void Rig::poison(const Sequence& sequence) {
  const std::vector<TokenId> tokens(sequence.pages.size() * extent_.block_size, poison_token_);
  execute({{.count = std::ssize(tokens), .tokens = tokens, .kv = {sequence.pages}, .state = {sequence.slot, true}}});
}

Segment Rig::next(Sequence& sequence, Tokens count) const {
  const Tokens start = sequence.fed;
  count = std::min(count, std::ssize(sequence.tokens) - start);
  sequence.fed += count;
  return {.start = start,
          .count = count,
          .tokens = std::span(sequence.tokens).subspan(start, count),
          .kv = {sequence.pages},
          .state = {.slot = sequence.slot, .admitted = start == 0},
          .order = {&sampling_}};
}

BatchOutput Rig::execute(std::vector<Segment> segments, Vacated vacated) {
  BatchOutput output;
  backend_->execute({std::move(segments), std::move(vacated)}, output);
  return output;
}

Sample Rig::finish(Sequence& sequence, Tokens chunk) {
  while (sequence.fed + chunk < std::ssize(sequence.tokens)) {
    Segment segment = next(sequence, chunk);
    segment.order = {};
    execute({segment});
  }
  return execute({next(sequence, chunk)}).samples.at(0);
}

Sample Rig::alone(std::uint64_t seed, int length, Tokens chunk) {
  Sequence fresh = sequence(seed, length);
  return finish(fresh, chunk);
}

void on_every_backend(const std::function<void(const BackendOptions&)>& check) {
  for (const BackendOptions& options : real_backends()) {
    BOOST_TEST_CONTEXT(label(options)) { check(options); }
  }
}

double distance(const Sample& left, const Sample& right) {
  BOOST_REQUIRE(!left.top.empty());
  double largest = 0;
  for (const TokenLogprob& entry : left.top) {
    const auto other = std::ranges::find(right.top, entry.token, &TokenLogprob::token);
    BOOST_REQUIRE((other != right.top.end()));
    largest = std::max<double>(largest, std::abs(entry.logprob - other->logprob));
  }
  return largest;
}

}  // namespace serve::test
