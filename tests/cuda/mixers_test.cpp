// Attention and DeltaNet between their projections, against `reference`, through steps that mix decoding and prefill.

#include <serve/policies/cache/mean_key.hpp>
#include <serve/policies/cache/quest.hpp>

#include "tests/cuda/twins.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(mixers)

/// How many tokens each sequence feeds, step by step.
using Steps = std::vector<std::vector<int>>;

/// Random projections of these widths, side by side in the workspace.
gpu::Forward::Projected project_at_random(Twins& twins, std::vector<Table>& tables, const std::vector<int>& widths) {
  gpu::Forward::Projected projected;
  int column = 0;
  for (const int width : widths) {
    const std::uint64_t seed = random_bits(twins.positions.back(), column);
    projected.at(tables.size()) = twins.work.projected.from_column(column);
    tables.push_back(Table::random(seed, twins.pass.rows, width, 2));
    twins.upload(tables.back(), twins.work.projected.from_column(column));
    column += gpu::padded(width, gpu::strip_outputs);
  }
  return projected;
}

void check_attention(Twins& twins, gpu::Forward& forward, double tolerance) {
  constexpr int layer = 1;
  const AttentionShape& shape = twins.model.shape.attention();
  std::vector<Table> inputs;
  const std::vector widths{shape.query_width() * (shape.gated ? 2 : 1), shape.kv_width(), shape.kv_width()};
  forward.attention(layer, project_at_random(twins, inputs, widths));

  const auto& weights = twins.weights.layers[layer].attention;
  Table angles(twins.pass.rows, shape.head_size);
  Table expected(twins.pass.rows, shape.query_width());
  twins.reference.rotary_angles(twins.positions, angles.rows());
  twins.reference.store_keys_values(layer, twins.pass, weights.key_norm, angles.rows(), inputs[1].rows(),
                                    inputs[2].rows());
  twins.reference.attend(layer, twins.pass, weights.query_norm, angles.rows(), inputs[0].rows(), expected.rows());
  BOOST_TEST(rows_agree(twins.download(twins.work.attended, twins.pass.rows, expected.width), expected, tolerance));
}

void check_delta_net(Twins& twins, gpu::Forward& forward, double tolerance) {
  const DeltaNetShape& shape = twins.model.shape.delta_net();
  std::vector<Table> inputs;
  const std::vector widths{shape.conv_channels(), shape.value_width(), shape.value_heads, shape.value_heads};
  forward.delta_net(0, project_at_random(twins, inputs, widths));

  Table expected(twins.pass.rows, shape.value_width());
  twins.reference.delta_net(0, twins.pass, twins.weights.layers[0].delta_net,
                            {inputs[0].rows(), inputs[2].rows(), inputs[3].rows(), inputs[1].rows()}, expected.rows());
  BOOST_TEST(rows_agree(twins.download(twins.work.recalled, twins.pass.rows, expected.width), expected, tolerance));
}

template <class Check>
void run_steps(Twins&& twins, const Steps& steps, const Check& check, double tolerance) {
  for (std::size_t step = 0; step < steps.size(); ++step) {
    BOOST_TEST_INFO_SCOPE("step " << step);
    std::vector<Segment> segments;
    for (int sequence = 0; sequence < std::ssize(steps[step]); ++sequence) {
      if (steps[step][sequence] > 0) segments.push_back(twins.feed(sequence, steps[step][sequence]));
    }
    gpu::Forward forward = twins.begin_step(segments);
    check(twins, forward, tolerance);
  }
}

/// Shorter than the convolution's window, and on either side of a burst, a chunk and a tile of keys.
const Steps ragged_steps = {{1, 2, 15, 16, 33}, {1, 1, 17, 0, 1, 9}, {31, 1, 1, 48, 8, 1}, {1, 1, 1, 1, 1, 1}};

// Queries, weights and the output are each rounded once.
constexpr double attention_tolerance = 3 * one_rounding;

BOOST_AUTO_TEST_CASE(attention_at_ragged_lengths) {
  run_steps(Twins(heads_of_the_4b(), "bf16"), ragged_steps, check_attention, attention_tolerance);
  for (const int block_size : {1, 5, 48}) {
    BOOST_TEST_INFO_SCOPE("blocks of " << block_size);
    run_steps(Twins(ragged_heads(), "bf16", false, block_size), ragged_steps, check_attention, attention_tolerance);
  }
}

BOOST_AUTO_TEST_CASE(attention_that_is_split_over_a_long_context) {
  // In the last step, the first rows see none of the last part's keys.
  const Steps steps = {{on_real_gpu() ? 1079 : 183, 3}, {1}, {1, 1}, {0, 1}, {12}};
  Twins twins(heads_of_the_4b(), "bf16");
  run_steps(
      std::move(twins), steps,
      [&](Twins& same, gpu::Forward& forward, double tolerance) {
        if (same.positions.front() > 100) BOOST_TEST(same.planner.sizes().split_rows >= 1);
        check_attention(same, forward, tolerance);
      },
      attention_tolerance);
}

BOOST_AUTO_TEST_CASE(the_stepwise_delta_rule_rounds_only_its_output) {
  run_steps(Twins(heads_of_the_4b(), "bf16", true), ragged_steps, check_delta_net, one_rounding);
  run_steps(Twins(ragged_heads(), "bf16"), ragged_steps, check_delta_net, one_rounding);
}

BOOST_AUTO_TEST_CASE(the_delta_rule_of_one_token_shares_its_state_with_the_other) {
  const TuningScope scope("one_token_delta=1");
  Steps steps = {{1, 1}, {5, 1}};
  steps.resize(7, {1, 1});  // Past a deferred write.
  for (const std::string scheme : {"bf16", "state-deferred"}) {
    BOOST_TEST_INFO_SCOPE(scheme);
    run_steps(Twins(heads_of_the_4b(), scheme), steps, check_delta_net, one_rounding);
    run_steps(Twins(ragged_heads(), scheme), steps, check_delta_net, one_rounding);
  }
}

// Seven of its operands and results are rounded: their errors add in quadrature to under three roundings.
BOOST_AUTO_TEST_CASE(the_chunked_delta_rule_hands_its_state_to_the_stepwise_one_and_back) {
  for (const auto& [variant, chunks_of_300] : {std::pair{"chunk_tokens=16", 19}, {"chunk_tokens=32", 10}}) {
    const TuningScope scope(variant);
    BOOST_TEST_INFO_SCOPE(variant);
    run_steps(Twins(heads_of_the_4b(), "bf16"), ragged_steps, check_delta_net, 3 * one_rounding);
    run_steps(
        Twins(heads_of_the_4b(), "bf16"), {{300}, {1}},
        [chunks = chunks_of_300](Twins& twins, gpu::Forward& forward, double tolerance) {
          BOOST_TEST(twins.planner.sizes().chunks == (twins.pass.rows == 300 ? chunks : 0));
          check_delta_net(twins, forward, tolerance);
        },
        3 * one_rounding);
  }
}

BOOST_AUTO_TEST_CASE(codecs_of_a_users_own) {
  for (const ModelShape& shape : {heads_of_the_4b(), ragged_heads()}) {
    run_steps(Twins(shape, "free-form"), ragged_steps, check_attention, attention_tolerance);
    run_steps(Twins(shape, "free-form"), ragged_steps, check_delta_net, one_rounding);
  }
}

// A key that differs in its last bit can get the next code, so the keys here are given exactly: no norm, no rotation.
BOOST_AUTO_TEST_CASE(the_shipped_codecs_of_keys_and_values) {
  for (ModelShape shape : {heads_of_the_4b(), ragged_heads()}) {
    edit_each<AttentionShape>(shape, [](auto& mixer) {
      mixer.qk_norm = false;
      mixer.rotary_size = 0;
    });
    for (const std::string scheme : {"kv-fp8", "kv-int8", "kv-int4", "kv-hadamard", "kivi"}) {
      BOOST_TEST_INFO_SCOPE(scheme << ", heads of " << shape.attention().head_size);
      const Steps steps = {{1, 62, 70}, {1, 1, 30}, {2, 1, 1}, {1, 1, 1}};
      run_steps(Twins(shape, scheme, false, 32), steps, check_attention, attention_tolerance);
    }
  }
}

// Likewise here, so that both sides choose the same pages. One wrong page in six would move a row by tenths.
BOOST_AUTO_TEST_CASE(sparse_reads_attend_to_the_pages_that_reference_chooses) {
  const ReadBudget by_sum{.tokens = 10, .page = 2, .first_pages = 1, .pooling = ReadBudget::Pooling::sum};
  for (ModelShape shape : {heads_of_the_4b(), ragged_heads()}) {
    edit_each<AttentionShape>(shape, [](auto& mixer) {
      mixer.qk_norm = false;
      mixer.rotary_size = 0;
    });
    for (const auto& [scheme, read] :
         {std::pair{"bf16", detail::sparse_read_of(Quest{{.tokens = 24, .page = 4}}, "quest")},
          {"kv-int4", detail::sparse_read_of(MeanKey{by_sum}, "mean-key")},
          {"bf16", detail::sparse_read_of(Quest{{.tokens = 16}}, "own page")}}) {
      BOOST_TEST_INFO_SCOPE(read.policy << ", heads of " << shape.attention().head_size);
      CodecTable codecs = codecs_of(scheme);
      codecs.set_sparse_read(read);
      run_steps(Twins(shape, codecs, false, read.budget.page), {{31, 8}, {1, 1}, {1, 5}, {3, 1}}, check_attention,
                attention_tolerance);
    }
  }
}

// So can a value of the state, but rarely, and the next 8-bit code is a small step.
BOOST_AUTO_TEST_CASE(the_shipped_codecs_of_states) {
  for (const ModelShape& shape : {heads_of_the_4b(), ragged_heads()}) {
    for (const std::string scheme :
         {"state-bf16", "state-int8", "state-feedback", "state-deferred", "state-int8+state-deferred"}) {
      BOOST_TEST_INFO_SCOPE(scheme << ", heads of " << shape.delta_net().key_size);
      run_steps(Twins(shape, scheme), {{1, 9}, {3, 1}, {1, 1}}, check_delta_net, one_rounding);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
