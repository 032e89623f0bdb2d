// The device's sampler against the host's, which is checked against transformers.

#include "src/backend/sampler.hpp"
#include "tests/cuda/twins.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(sampling)

class Drawing {
 public:
  explicit Drawing(int vocabulary) : twins_(shape_with(vocabulary), "bf16"), text_(vocabulary - 3) {}

  /// A row for each of `logits`, with its own seed.
  std::vector<TokenId> on_device(const Table& logits, const Sampling& sampling) {
    const int rows = static_cast<int>(logits.values.size()) / logits.width;
    std::vector<Segment> segments;
    for (int row = 0; row < rows; ++row) {
      segments.push_back(twins_.feed(row, 1));
      segments.back().order = order(sampling, row);
    }
    twins_.begin_step(segments);
    const gpu::Workspace& work = twins_.work;
    twins_.upload(logits, work.logits);
    const gpu::Memory tokens = gpu::Memory::pinned(rows * Bytes{sizeof(TokenId)});
    const auto* step = reinterpret_cast<const gpu::StepTables*>(work.tables);
    gpu::draw_tokens(twins_.stream, {step, work.logits, text_, work.slices, work.candidates, tokens.data<TokenId>()},
                     rows);
    twins_.stream.finish();
    return {tokens.data<TokenId>(), tokens.data<TokenId>() + rows};
  }

  void compare(Table logits, const Sampling& sampling) {
    ++round_;
    std::vector<TokenId> expected;
    for (int row = 0; row < logits.rows().count; ++row) {
      const std::span<const float> values(logits.rows()[row], logits.width);
      expected.push_back(detail::draw_token(values, text_, order(sampling, row), {}).token);
    }
    for (const char* variant : {"most_sliced_rows=0", "most_sliced_rows=16"}) {
      const TuningScope scope(variant);
      BOOST_TEST_INFO_SCOPE(variant);
      BOOST_TEST(on_device(logits, sampling) == expected, boost::test_tools::per_element());
    }
  }

  std::vector<TokenId> generated;
  std::vector<TokenId> prompt;
  std::vector<TokenId> stop_tokens;

 private:
  static ModelShape shape_with(int vocabulary) {
    ModelShape shape = ragged_heads();
    shape.vocabulary = vocabulary;
    return shape;
  }

  SampleOrder order(const Sampling& sampling, int row) const {
    return {&sampling, random_bits(round_, row), generated, {}, prompt, stop_tokens};
  }

  Twins twins_;
  int text_;
  int round_ = 0;
};

// Logits that are exact in bf16 have many ties, so the rules for those are tested throughout.
BOOST_AUTO_TEST_CASE(every_setting_draws_the_hosts_tokens) {
  const std::vector<Sampling> settings = {{},
                                          {.temperature = 1},
                                          {.temperature = 3, .top_k = 1},
                                          {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F},
                                          {.temperature = 2, .top_k = 300},
                                          {.temperature = 1.5F, .top_p = 0.9F},
                                          {.temperature = 1, .top_p = 0},
                                          {.temperature = 1, .min_p = 0.3F}};
  for (const int vocabulary : {70, on_real_gpu() ? 248320 : 9001}) {
    Drawing drawing(vocabulary);
    for (std::size_t i = 0; i < settings.size(); ++i) {
      BOOST_TEST_INFO_SCOPE("setting " << i << " of " << vocabulary << " tokens");
      drawing.compare(Table::random(i, 4, vocabulary, 9), settings[i]);
    }
  }
}

BOOST_AUTO_TEST_CASE(a_penalty_is_taken_once_from_each_generated_token) {
  Drawing drawing(70);
  Table logits(1, 70);
  logits.values[5] = 3;
  logits.values[6] = 2.5;
  logits.values[68] = 9;  // padding
  drawing.generated = {5, 5, 69};
  BOOST_TEST(drawing.on_device(logits, {.presence_penalty = 0.4F})[0] == 5);
  BOOST_TEST(drawing.on_device(logits, {.presence_penalty = 0.6F})[0] == 6);
  drawing.compare(Table::random(1, 6, 70), {.temperature = 0.3F, .presence_penalty = -2});
}

BOOST_AUTO_TEST_CASE(repetition_is_penalised_and_stop_tokens_wait_for_min_tokens) {
  Drawing drawing(70);
  Table logits(1, 70);
  logits.values[5] = 3;
  logits.values[6] = 2.5;
  logits.values[7] = 2.2F;
  drawing.stop_tokens = {5};
  drawing.generated = {1, 2};
  BOOST_TEST(drawing.on_device(logits, {.min_tokens = 2})[0] == 5);
  BOOST_TEST(drawing.on_device(logits, {.min_tokens = 3})[0] == 6);
  drawing.prompt = {6, 6, 2, 9, 30};
  BOOST_TEST(drawing.on_device(logits, {.repetition_penalty = 1.2F, .min_tokens = 3})[0] == 7);
  drawing.compare(Table::random(1, 6, 70),
                  {.temperature = 0.3F, .presence_penalty = -1, .repetition_penalty = 0.3F, .min_tokens = 3});
}

BOOST_AUTO_TEST_CASE(penalties_reach_every_slice_under_every_cut) {
  constexpr int vocabulary = 4500;
  Drawing drawing(vocabulary);
  Table logits = Table::random(3, 2, vocabulary, 9);
  for (TokenId token = 0; token < vocabulary; token += 2) {
    (token % 4 == 0 ? drawing.prompt : drawing.generated).push_back(token);
  }
  for (Sampling sampling : std::vector<Sampling>{
           {}, {.temperature = 1}, {.temperature = 1, .top_k = 7}, {.temperature = 1, .top_p = 0.5F, .min_p = 0.01F}}) {
    sampling.presence_penalty = -3;
    sampling.repetition_penalty = 1.5F;
    drawing.compare(logits, sampling);
  }
}

BOOST_AUTO_TEST_CASE(damaged_logits_spoil_only_their_own_row) {
  Drawing drawing(70);
  Table logits(4, 70);
  logits.rows()[0][66] = NAN;
  logits.rows()[1][0] = INFINITY;
  std::fill_n(logits.rows()[2], 70, -INFINITY);
  logits.rows()[3][0] = -0.0F;
  const std::vector<TokenId> expected{gpu::damaged_logits, gpu::damaged_logits, gpu::damaged_logits, 0};
  BOOST_TEST(drawing.on_device(logits, {}) == expected, boost::test_tools::per_element());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
