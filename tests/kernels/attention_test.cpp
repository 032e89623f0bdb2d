#include <cmath>
#include <numeric>

#include "tests/kernels/kernel_sets.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {

BOOST_AUTO_TEST_SUITE(attention)

constexpr int layer = 1;

/// `tokens` tokens of one sequence are stored, and the last `queries` of them attend.
struct Case {
  AttentionShape shape;
  std::string scheme;
  int block_size;
  int tokens;
  int queries;
  int dropped_blocks = 0;  ///< KV head h has dropped h times as many, after its first block.

  bool keeps(int kv_head, int token) const {
    return token < block_size || token >= (1 + kv_head * dropped_blocks) * block_size;
  }
  int query_width() const { return shape.query_width() * (shape.gated ? 2 : 1); }
};

struct Inputs {
  std::vector<float> queries;
  std::vector<float> keys;
  std::vector<float> values;
};

/// With no norm and no rotation of the keys, the test knows what each codec is given.
std::vector<float> as_stored(const AnyCodec& codec, const std::vector<float>& all, const AttentionShape& shape) {
  std::vector<float> stored;
  for (std::int64_t first = 0; first < std::ssize(all); first += shape.head_size) {
    const Site site{layer, first / shape.kv_width(), first % shape.kv_width()};
    const std::vector<float> head = through(codec, {&all[first], &all[first] + shape.head_size}, shape.head_size, site);
    stored.insert(stored.end(), head.begin(), head.end());
  }
  return stored;
}

std::vector<double> attention_by_definition(const Case& test, const Inputs& inputs) {
  const AttentionShape& shape = test.shape;
  const std::vector<float> keys = as_stored(scheme(test.scheme).keys(layer), inputs.keys, shape);
  const std::vector<float> values = as_stored(scheme(test.scheme).values(layer), inputs.values, shape);
  const int size = shape.head_size;
  std::vector<double> outputs;
  for (int index = 0; index < test.queries * shape.query_heads; ++index) {
    const float* query = &inputs.queries[index * size * (shape.gated ? 2 : 1)];
    const int kv_head = index % shape.query_heads / (shape.query_heads / shape.kv_heads);
    std::vector<double> sums(size);
    double total = 0;
    for (int token = 0; token <= test.tokens - test.queries + index / shape.query_heads; ++token) {
      if (!test.keeps(kv_head, token)) continue;
      const int at = token * shape.kv_width() + kv_head * size;
      const double weight = std::exp(std::inner_product(query, query + size, &keys[at], 0.0) / std::sqrt(size));
      total += weight;
      for (int i = 0; i < size; ++i) {
        sums[i] += weight * values[at + i];
      }
    }
    for (int i = 0; i < size; ++i) {
      outputs.push_back(sums[i] / total / (shape.gated ? 1 + std::exp(-query[size + i]) : 1));
    }
  }
  return outputs;
}

/// What the KV heads of both layers keep when the queries arrive.
struct KeptLanes {
  std::vector<std::vector<Frame>> frames;
  std::vector<HeadTable> tables;

  KeptLanes(const Case& test, const std::vector<PageId>& pages) : frames(2 * test.shape.kv_heads) {
    for (int layer_head = 0; test.dropped_blocks > 0 && layer_head < std::ssize(frames); ++layer_head) {
      Tokens dropped = test.tokens;
      for (int token = 0; token < test.tokens; ++token) {
        if (!test.keeps(layer_head % test.shape.kv_heads, token)) continue;
        if (token % test.block_size == 0) frames[layer_head].push_back({pages[token / test.block_size], layer_head});
        --dropped;
      }
      tables.push_back({frames[layer_head], dropped});
    }
  }
};

void check(const Case& test) {
  ModelShape shape = ragged_dense();
  set_each(shape, test.shape);
  const int kv_width = test.shape.kv_width();
  Inputs inputs{random_floats(1, test.queries * test.query_width()), random_floats(2, test.tokens * kv_width),
                random_floats(3, test.tokens * kv_width)};
  std::ranges::transform(inputs.queries, inputs.queries.begin(), [](float x) { return 8 * x; });
  const std::vector<double> expected = attention_by_definition(test, inputs);

  std::vector<PageId> pages;
  for (int page = ceil_div(test.tokens, test.block_size) - 1; page >= 0; --page) {
    pages.push_back(PageId(page));
  }
  const Segment segment{.count = test.tokens, .kv = {pages}};
  const detail::Piece all{&segment, 0, 0, test.tokens};
  const KeptLanes layer_heads(test, pages);
  const Segment asking{.start = test.tokens - test.queries, .count = test.queries, .kv = {pages, layer_heads.tables}};
  const detail::Piece last{&asking, asking.start, 0, test.queries};
  for_each_kernel_set(shape, scheme(test.scheme), [&](auto& kernels, detail::HostContext& context) {
    Inputs copy = inputs;
    std::vector<float> outputs(expected.size());
    context.reserve({.block_size = test.block_size, .pages = std::ssize(pages)});
    kernels.store_keys_values(layer, {{&all, 1}, 0, all.count}, {}, {}, rows_of(copy.keys, kv_width),
                              rows_of(copy.values, kv_width));
    kernels.attend(layer, {{&last, 1}, 0, last.count}, {}, {}, rows_of(copy.queries, test.query_width()),
                   rows_of(outputs, test.shape.query_width()));
    BOOST_TEST_INFO(test.scheme << ", blocks of " << test.block_size << ", " << test.tokens << " tokens");
    BOOST_TEST(near(outputs, expected, 1e-5));
  });
}

BOOST_AUTO_TEST_CASE(the_heads_of_the_4b_equal_the_definition) {
  const AttentionShape shape{.query_heads = 8, .kv_heads = 2, .head_size = 256, .gated = true};
  check({shape, "bf16", 16, 1100, 1});
  check({shape, "bf16", 16, 515, 5});
  check({shape, "fp32", 32, 70, 30});
}

BOOST_AUTO_TEST_CASE(ragged_heads_blocks_and_codecs_equal_the_definition) {
  const AttentionShape shape{.query_heads = 6, .kv_heads = 2, .head_size = 23};
  for (const std::string scheme : {"fp32", "bf16", "free-form", "mixed"}) {
    for (const int block_size : {1, 5, 16, 48, 100}) {
      check({shape, scheme, block_size, 1, 1});
      check({shape, scheme, block_size, 130, 40});
    }
    check({shape, scheme, 7, 530, 35});
  }
}

// The three heads keep three splits, two and one. Three queries spread them over threads, and twenty do not.
BOOST_AUTO_TEST_CASE(heads_that_keep_different_tokens_equal_the_definition) {
  const AttentionShape shape{.query_heads = 6, .kv_heads = 3, .head_size = 23};
  for (const std::string scheme : {"bf16", "free-form"}) {
    check({shape, scheme, 16, 1100, 3, 25});
    check({shape, scheme, 5, 1100, 20, 80});
  }
}

BOOST_AUTO_TEST_CASE(rotary_angles_have_no_last_position) {
  const detail::Rotary rotary({.rotary_size = 4, .rope_theta = 65536});
  const Tokens position = 3'000'000;
  std::vector<float> angles(4);
  rotary.angles(position, angles.data());
  const double slow = position / 256.0;
  BOOST_TEST(near(angles, std::vector{std::cos(position), std::cos(slow), std::sin(position), std::sin(slow)}, 2e-7));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace serve::test
