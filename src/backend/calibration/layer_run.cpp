// The layer runs as a model of one layer, through the same HostLayers as every step. Its "embedding" is the window.

#include <algorithm>
#include <deque>

#include <serve/model/footprint.hpp>

#include "kernels/cpu/kernels.hpp"
#include "src/backend/calibration/layer.hpp"
#include "src/backend/factory.hpp"
#include "src/backend/host_context.hpp"
#include "src/backend/host_layers.hpp"
#include "src/backend/weight_reader.hpp"

namespace serve::detail {
namespace {

/// Gives a WeightLoader the layer as layer 0, and zeros for the head, which is never run.
struct LayerReader {
  static constexpr std::string_view prefix = "layers.0.";

  FloatLayer& layer;
  int hidden;

  std::vector<float> floats(const std::string& name) const {
    return name.starts_with(prefix) ? layer.vectors.at(name.substr(prefix.size())) : std::vector<float>(hidden);
  }
};

/// The `cpu` kernels, with matrices that can report their inputs.
class ObservedKernels : public CpuKernels {
 public:
  struct Matrix {
    PackedMatrix packed;
    SharedInput* observer = nullptr;  ///< Set for one of the matrices that share an input.
  };
  using Weights = Linear<ObservedKernels>;

  ObservedKernels(HostContext& context, const InstructionSet& set, bool observing)
      : CpuKernels(context, set, nullptr),
        threads_(context.thread_pool),
        products_(set, context.threads),
        set_(set),
        observing_(observing) {}

  Matrix load_matrix(const LayerReader& reader, const std::string& name) {
    if (!name.starts_with(LayerReader::prefix)) return {};
    const LayerMatrix& source = reader.layer.matrices.at(name.substr(LayerReader::prefix.size()));
    const MatrixFormat format{source.weights.height(), source.weights.width()};
    const Region& memory = memory_.emplace_back(PackedMatrix::bytes(format, set_.panel_width), Region::Pages::huge);
    Matrix matrix{PackedMatrix(format, set_, memory.data())};
    threads_.for_each(ceil_div(format.outputs, set_.panel_width), [&](int panel, int) {
      const int first = panel * set_.panel_width;
      matrix.packed.pack(first, std::min(set_.panel_width, format.outputs - first),
                         reinterpret_cast<const std::byte*>(source.weights[first]));
    });
    for (SharedInput& input : reader.layer.inputs) {
      if (observing_ && input.matrices[0] == &source) matrix.observer = &input;
    }
    return matrix;
  }

  void feed(const FloatMatrix& window) { window_ = as_rows(window); }
  void write_back() { copy(residual_, window_); }

  void embed(const Matrix& /*embedding*/, std::span<const TokenId> /*tokens*/, const Rows& output) {
    residual_ = output;
    copy(window_, residual_);
  }

  void project(const Rows& input, std::initializer_list<Projection<ObservedKernels>> projections) {
    std::vector<Matmul::Operand> operands;
    for (const auto& [linear, output] : projections) {
      operands.push_back(observed(input, linear, output));
    }
    products_.multiply(input, operands);
  }

  void project_and_add(const Rows& input, const Weights& linear, const Rows& sum) {
    products_.multiply_and_add(input, observed(input, linear, sum));
  }

  void project_gated(const Rows& input, const Weights& gate, const Weights& up, const Rows& output) {
    products_.multiply_gated(input, observed(input, gate, {}), observed(input, up, output));
  }

  void delta_net(int layer, const Pass& pass, const DeltaNetWeights<ObservedKernels>& weights, DeltaNetInputs inputs,
                 const Rows& output) {
    project(std::exchange(inputs.hidden, {}), {{weights.gate, inputs.gates}});
    const DeltaNetWeights<CpuKernels> vectors{
        .taps = weights.taps, .dt_bias = weights.dt_bias, .a_log = weights.a_log, .norm = weights.norm};
    CpuKernels::delta_net(layer, pass, vectors, inputs, output);
  }

 private:
  Matmul::Operand observed(const Rows& input, const Weights& linear, const Rows& output) {
    if (linear.matrix.observer != nullptr) linear.matrix.observer->observe(input, threads_);
    return {&linear.matrix.packed, linear.bias, output};
  }

  ThreadPool& threads_;
  Matmul products_;
  const InstructionSet& set_;
  bool observing_;
  std::deque<Region> memory_;
  Rows window_;
  Rows residual_;
};

}  // namespace

void run_layer(const ModelShape& shape, FloatLayer& layer, std::span<const FloatMatrix> windows, RunFor purpose,
               int threads) {
  ModelShape alone = shape;
  alone.layers.assign(1, shape.layers[layer.index]);
  alone.mtp = false;
  alone.vocabulary = 1;
  alone.tied_head = true;
  CodecTable exact;
  exact.set_keys(Fp32Codec{});
  exact.set_values(Fp32Codec{});
  exact.set_conv_window(Fp32Codec{});

  const InstructionSet& set = find_instruction_set("");
  HostContext context(alone, exact, threads, set.strip_width);
  const int longest = std::ranges::max(windows, {}, &FloatMatrix::height).height();
  PoolExtent extent{.slots = 1};
  extent.pages = ceil_div(Tokens{longest}, extent.block_size);
  const Footprint sizes = footprint(alone, exact, extent.block_size);
  extent.budget = extent.pages * sizes.page + sizes.slot;
  context.reserve(extent);
  std::vector<PageId> pages(extent.pages);
  for (std::size_t page = 0; page < pages.size(); ++page) {
    pages[page] = static_cast<PageId>(page);
  }

  ObservedKernels kernels(context, set, purpose == RunFor::statistics);
  const LayerReader reader{layer, shape.hidden};
  KernelClock unread;
  HostLayers sequence(context.shape, kernels, WeightLoader(context.shape, kernels, reader).load(), unread);
  const std::vector<TokenId> ids(longest);
  StepPlan plan;
  for (const FloatMatrix& window : windows) {
    const Batch batch{{{.count = window.height(),
                        .tokens = std::span(ids).first(window.height()),
                        .kv = {.pages = pages},
                        .state = {.admitted = true}}}};
    context.restore_states(batch);
    plan.lay_out(batch);
    kernels.feed(window);
    sequence.run(plan);
    if (purpose == RunFor::outputs) kernels.write_back();
  }
}

}  // namespace serve::detail
