#include "tests/cuda/twins.hpp"

#include <cmath>

#include <serve/study/catalogue.hpp>

#include "src/backend/weight_reader.hpp"
#include "tests/cuda/free_form.hpp"
#include "tests/support/shapes.hpp"

namespace serve::test {
namespace {

PoolExtent twins_extent(int block_size) {
  return {.block_size = block_size,
          .budget = Bytes{1} << 40,
          .pages = Twins::sequences * Twins::pages_each,
          .slots = Twins::sequences};
}

template <class Kernels>
detail::ModelWeights<Kernels> load_into(Kernels& kernels, const Model& model, detail::HostContext& host) {
  const BackendOptions options;
  detail::WeightReader reader(model, host.codecs, options, host.thread_pool);
  return detail::WeightLoader(model.shape, kernels, reader).load();
}

void convert(float from, float& to) { to = from; }
void convert(float from, BFloat16& to) { to = BFloat16::from(from); }
void convert(BFloat16 from, float& to) { to = from.value(); }

}  // namespace

bool on_real_gpu() { return gpu::device().name != "an emulated GPU"; }

CodecTable codecs_of(const std::string& scheme) {
  CodecTable table;
  if (scheme == "free-form") {
    FreeForm{}.choose(table);
  } else {
    shipped_policies().quant(scheme).choose(table);
  }
  return table;
}

Table Table::random(std::uint64_t seed, int rows, int width, float size) {
  Table table(rows, width);
  for (std::size_t i = 0; i < table.values.size(); ++i) {
    table.values[i] = BFloat16::from(size * static_cast<float>(2 * random_unit(seed, i) - 1)).value();
  }
  return table;
}

boost::test_tools::predicate_result rows_agree(const Table& actual, const Table& expected, double tolerance) {
  boost::test_tools::predicate_result result(!actual.values.empty() && actual.width == expected.width);
  for (std::size_t first = 0; result && first < actual.values.size(); first += actual.width) {
    double error = 0;
    double length = 0;
    for (std::size_t i = first; i < first + actual.width; ++i) {
      error += std::pow(actual.values[i] - expected.values.at(i), 2);
      length += std::pow(expected.values[i], 2);
    }
    result = length > 0 && std::sqrt(error / length) <= tolerance;
    if (!result) result.message() << "row " << first / actual.width << " is off by " << std::sqrt(error / length);
  }
  return result;
}

Twins::Twins(const ModelShape& shape, const CodecTable& codecs, bool batch_invariant, int block_size)
    : model(synthetic_model("test", shape)),
      host(shape, codecs, 1, 0),
      reference(host),
      weights(load_into(reference, model, host)),
      matmul(stream, batch_invariant),
      store(gpu::matrix_bytes(shape, host.codecs)),
      device{shape, shape.vocabulary, load_into(store, model, host),
             gpu::WeightStore::Vector(host.rotary.frequencies())},
      pool(shape, host.codecs, twins_extent(block_size)),
      work(stream, shape, host.codecs, {most_rows, sequences}),
      planner(shape, host.codecs, batch_invariant),
      pages_(sequences),
      fed_(sequences),
      tokens_(most_rows) {
  stream.finish();
  host.reserve(twins_extent(block_size));
  matmul.use_scratch(work.expansion, work.expansion_values);
  for (int page = 0; page < sequences * pages_each; ++page) {
    pages_[page % sequences].push_back(PageId(page));
  }
}

template <class T>
void Twins::upload(const Table& table, gpu::RowView<T> to) {
  std::vector<T> row(table.width);
  for (int i = 0; i < std::ssize(table.values) / table.width; ++i) {
    for (int column = 0; column < table.width; ++column) {
      convert(table.values[i * table.width + column], row[column]);
    }
    gpu::check(cudaMemcpy(to[i], row.data(), row.size() * sizeof(T), cudaMemcpyDefault), "an upload");
  }
  gpu::check(cudaDeviceSynchronize(), "an upload");
}

template <class T>
Table Twins::download(gpu::RowView<T> from, int rows, int width) {
  stream.finish();
  std::vector<T> values(from[rows - 1] + width - from[0]);
  gpu::check(cudaMemcpy(values.data(), from[0], values.size() * sizeof(T), cudaMemcpyDefault), "a download");
  Table table(rows, width);
  for (int i = 0; i < rows * width; ++i) {
    convert(values[i / width * from.stride + i % width], table.values[i]);
  }
  return table;
}

template void Twins::upload(const Table&, gpu::RowView<float>);
template void Twins::upload(const Table&, gpu::Activations);
template Table Twins::download(gpu::RowView<float>, int, int);
template Table Twins::download(gpu::Activations, int, int);

Segment Twins::feed(int sequence, int count) {
  const detail::SparseRead* sparse = host.codecs.sparse_read();
  const Tokens start = std::exchange(fed_[sequence], fed_[sequence] + count);
  return {.start = start,
          .count = count,
          .tokens = std::span(tokens_).first(count),
          .kv = {std::span(pages_[sequence]).first(ceil_div(start + count, pool.block_size()))},
          .state = {.slot = SlotId(sequence), .admitted = start == 0},
          .sparse_from = sparse != nullptr ? sparse->budget.first_position() : all_tokens};
}

gpu::Forward Twins::begin_step(std::vector<Segment> segments) {
  batch_.segments = std::move(segments);
  pieces_.clear();
  positions.clear();
  for (const Segment& segment : batch_.segments) {
    pieces_.push_back({&segment, segment.start, static_cast<int>(positions.size()), static_cast<int>(segment.count)});
    for (Tokens i = 0; i < segment.count; ++i) {
      positions.push_back(segment.start + i);
    }
  }
  pass = {pieces_, 0, static_cast<int>(positions.size())};
  host.restore_states(batch_);

  pool.settle(stream, batch_);
  pool.restore_states(stream, batch_);
  planner.plan(batch_, pool, gpu::Watcher(model.shape));
  const gpu::Memory staged = gpu::Memory::pinned(planner.write(nullptr, nullptr));
  page_scores_ = gpu::Memory::on_device(planner.page_scores() * Bytes{sizeof(float)});
  stream.copy(work.tables, staged.data(), planner.write(staged.data(), work.tables, page_scores_.data<float>()));
  stream.finish();
  return {stream, matmul, device, pool, work, planner.sizes()};
}

ModelShape heads_of_the_4b() {
  ModelShape shape = open_model("qwen3.5-4b").shape;
  shape.hidden = 16;
  edit_each<MlpShape>(shape, [&](MlpShape& mlp) { mlp.intermediate = 16; });
  shape.vocabulary = 32;
  shape.layers = {{shape.delta_net(), shape.mlp()}, {shape.attention(), shape.mlp()}};
  if (on_real_gpu()) return shape;
  edit_each<AttentionShape>(shape, [](auto& mixer) {
    mixer.query_heads = 8;
    mixer.kv_heads = 2;
  });
  edit_each<DeltaNetShape>(shape, [](auto& mixer) {
    mixer.key_heads = 2;
    mixer.value_heads = 4;
  });
  return shape;
}

ModelShape ragged_heads() {
  ModelShape shape = heads_of_the_4b();
  set_each(shape, AttentionShape{.query_heads = 6, .kv_heads = 2, .head_size = 40, .rotary_size = 40});
  set_each(shape, DeltaNetShape{.key_heads = 2, .value_heads = 6, .key_size = 38, .value_size = 22, .conv_taps = 3});
  return shape;
}

}  // namespace serve::test
