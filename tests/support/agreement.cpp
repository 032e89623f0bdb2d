#include "tests/support/agreement.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>

#include <fmt/format.h>

#include <serve/core/error.hpp>

#include "src/loader/safetensors.hpp"

namespace serve::test {
namespace {

template <class Value>
std::vector<Value> values_of(const detail::SafetensorsFile& file, const std::string& name) {
  const detail::StoredTensor& tensor = file.tensors().at(name);
  if (tensor.type != (std::is_integral_v<Value> ? "I32" : "F32")) throw Error(name + " has the type " + tensor.type);
  std::vector<Value> values(tensor.bytes / sizeof(Value));
  std::ifstream(file.path(), std::ios::binary)
      .seekg(tensor.offset)
      .read(reinterpret_cast<char*>(values.data()), std::ssize(values) * Bytes{sizeof(Value)});
  return values;
}

}  // namespace

Recording::Recording(const std::filesystem::path& file) {
  const detail::SafetensorsFile stored(file);
  metadata = stored.metadata();
  const auto prompts = values_of<TokenId>(stored, "prompt_tokens");
  const auto continuations = values_of<TokenId>(stored, "decode_tokens");
  const auto ids = values_of<TokenId>(stored, "topk_ids");
  const auto logprobs = values_of<float>(stored, "topk_logprobs");
  const std::vector<std::int64_t>& dims = stored.tensors().at("topk_ids").dims;
  const std::int64_t forced = dims.at(1) - 1;

  auto prompt = prompts.begin();
  auto continuation = continuations.begin();
  std::size_t next = 0;
  for (const int length : values_of<std::int32_t>(stored, "prompt_lens")) {
    texts.push_back({{prompt, prompt + length}, {continuation, continuation + forced}});
    prompt += length;
    continuation += forced;
    for (Sample& row : rows.emplace_back(forced + 1)) {
      for (int rank = 0; rank < dims.at(2); ++rank, ++next) {
        row.top.push_back({ids.at(next), logprobs.at(next)});
      }
      row.token = row.top.front().token;
      row.logprob = row.top.front().logprob;
    }
  }
}

Recording recording(const std::string& name) {
  return Recording(source_path("tests/data/expected/" + name + ".safetensors"));
}

std::vector<double> differences(const std::vector<Sample>& expected, const std::vector<Sample>& rows, int top) {
  std::vector<double> gaps;
  for (std::size_t row = 0; row < expected.size(); ++row) {
    const std::vector<TokenLogprob>& ours = rows.at(row).top;
    for (int rank = 0; rank < top; ++rank) {
      const TokenLogprob& wanted = expected[row].top.at(rank);
      const auto found = std::ranges::find(ours, wanted.token, &TokenLogprob::token);
      const bool usable = found != ours.end() && !std::isnan(found->logprob);
      gaps.push_back(usable ? std::abs(found->logprob - wanted.logprob) : INFINITY);
    }
  }
  return gaps;
}

boost::test_tools::predicate_result agrees(const Recording& expected, const std::vector<std::vector<Sample>>& rows,
                                           Tolerance tolerance, std::string_view label) {
  constexpr int top = 16;
  Tolerance worst;
  for (std::size_t text = 0; text < expected.rows.size(); ++text) {
    const std::vector<double> gaps = differences(expected.rows[text], rows.at(text), top);
    worst.mean = std::max(worst.mean, std::reduce(gaps.begin(), gaps.end()) / static_cast<double>(gaps.size()));
    worst.largest = std::max(worst.largest, std::ranges::max(gaps));
  }
  const std::string figures = fmt::format("{}: mean {:.2g}, largest {:.2g}", label, worst.mean, worst.largest);
  BOOST_TEST_MESSAGE(figures);
  boost::test_tools::predicate_result result(!expected.rows.empty() && worst.mean < tolerance.mean &&
                                             worst.largest < tolerance.largest);
  result.message() << fmt::format("{}; allowed are {} and {}", figures, tolerance.mean, tolerance.largest);
  return result;
}

}  // namespace serve::test
