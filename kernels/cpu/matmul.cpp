#include "kernels/cpu/matmul.hpp"

#include "kernels/cpu/row_operations.hpp"

namespace serve::detail {
namespace {

/// So few rows wait for memory, which serves one matrix in int4 after another 6% faster than two whose panels take
/// turns.
constexpr int most_streamed_rows = 2;

void add(const float* values, int count, float* sums) {
  for (int i = 0; i < count; ++i) {
    sums[i] += values[i];
  }
}

}  // namespace

const FormKernels& Matmul::kernels_for(Form form) const {
  switch (form) {
    case Form::bf16:
      return set_.bf16;
    case Form::fp16:
      return set_.fp16;
    case Form::fp8:
      return set_.fp8;
    case Form::int8:
      return set_.int8;
    case Form::int4:
      return set_.int4;
    case Form::affine4:
      return set_.affine4;
    case Form::table4:
      return set_.table4;
    case Form::split_table4:
      return set_.split_table4;
    default:
      return set_.fp32;
  }
}

void Matmul::prepare(const Rows& input, std::span<const Operand> operands) {
  for (Prepared& prepared : prepared_) {
    prepared.by = nullptr;
  }
  for (const Operand& operand : operands) {
    const FormKernels& kernels = kernels_for(operand.matrix->form());
    if (kernels.prepare == nullptr || prepared_by(kernels.prepare) != nullptr) continue;
    Prepared* vacant = prepared_by(nullptr);
    Prepared& prepared = vacant != nullptr ? *vacant : prepared_.emplace_back();
    // An odd number of cache lines, so that a tile's tokens fall into different sets of the cache.
    const int bytes = ceil_div(input.width, group_size) * kernels.prepared_group_bytes;
    prepared.stride = (ceil_div(bytes, cache_line) | 1) * cache_line;
    prepared.by = kernels.prepare;
    std::byte* rows = prepared.bytes.take(input.count * prepared.stride);
    threads_.for_each(input.count,
                      [&](int row, int) { kernels.prepare(input[row], input.width, rows + row * prepared.stride); });
  }
}

Matmul::Prepared* Matmul::prepared_by(Conversion conversion) {
  const auto found = std::ranges::find(prepared_, conversion, &Prepared::by);
  return found == prepared_.end() ? nullptr : &*found;
}

Rows Matmul::panel_room(const Rows& input, Scratch<float>& scratch) const {
  return {scratch.take(input.count * set_.panel_width), input.count, set_.panel_width, set_.panel_width};
}

Rows Matmul::panel_sums(const Rows& input, const Operand& operand, int panel, Workspace& workspace, const Rows& room) {
  const PackedMatrix& matrix = *operand.matrix;
  const FormKernels& kernels = kernels_for(matrix.form());
  const int width = set_.panel_width;
  const Rows sums = room.columns(0, std::min(width, matrix.outputs() - panel * width));
  Product product = product_of(input, {nullptr, input.width, width, width}, sums);
  if (matrix.form() == Form::generic) {
    float* decoded = workspace.decoded.take(input.width * width);
    matrix.decode_panel(panel, workspace.band, {decoded, input.width, width, width});
    product.panel = reinterpret_cast<const std::byte*>(decoded);
  } else {
    product.panel = matrix.group(panel, 0);
    product.odd_groups = matrix.group(panel, 1);
    product.codebook = &matrix.codebook();
  }
  if (kernels.prepare != nullptr) {
    Prepared& prepared = *prepared_by(kernels.prepare);
    product.inputs = prepared.bytes.data();
    product.input_stride = prepared.stride;
  }
  kernels.multiply(product);
  for (int row = 0; !operand.bias.empty() && row < sums.count; ++row) {
    add(&operand.bias[panel * width], sums.width, sums[row]);
  }
  return sums;
}

void Matmul::write_panel(const Rows& input, const Operand& operand, int panel, Workspace& workspace) {
  const Rows output = operand.output.slice(0, input.count).columns(panel * set_.panel_width, set_.panel_width);
  if ((panel + 1) * set_.panel_width <= operand.matrix->outputs()) {
    panel_sums(input, operand, panel, workspace, output);  // The next tile's products hide the stores' misses.
  } else {
    const Rows sums = panel_sums(input, operand, panel, workspace, panel_room(input, workspace.sums));
    copy_rows(sums, output.columns(0, sums.width));
  }
}

void Matmul::multiply(const Rows& input, std::span<const Operand> operands) {
  prepare(input, operands);
  int panels = 0;
  for (const Operand& operand : operands) {
    panels += operand.matrix->panels();
  }
  threads_.for_each(panels, [&](int panel, int thread) {
    const Operand* operand = operands.data();
    for (; panel >= operand->matrix->panels(); ++operand) {
      panel -= operand->matrix->panels();
    }
    write_panel(input, *operand, panel, workspaces_[thread]);
  });
}

void Matmul::multiply_and_add(const Rows& input, const Operand& operand) {
  prepare(input, {&operand, 1});
  threads_.for_each(operand.matrix->panels(), [&](int panel, int thread) {
    Workspace& workspace = workspaces_[thread];
    const Rows sums = panel_sums(input, operand, panel, workspace, panel_room(input, workspace.sums));
    for (int row = 0; row < sums.count; ++row) {
      add(sums[row], sums.width, operand.output[row] + panel * set_.panel_width);
    }
  });
}

void Matmul::multiply_gated(const Rows& input, const Operand& gate, const Operand& up) {
  Operand both[] = {gate, up};
  if (input.count <= most_streamed_rows) {
    const Rows all_gates = both[0].output = gates_.rows(input.count, up.matrix->outputs());
    multiply(input, both);
    return threads_.for_each(input.count, [&](int row, int) {
      set_.multiply_by_silu(up.output[row], all_gates[row], all_gates.width, up.output[row]);
    });
  }
  prepare(input, both);
  threads_.for_each(up.matrix->panels(), [&](int panel, int thread) {
    Workspace& workspace = workspaces_[thread];
    const Rows gates = panel_sums(input, gate, panel, workspace, panel_room(input, workspace.gate_sums));
    const Rows sums = panel_sums(input, up, panel, workspace, panel_room(input, workspace.sums));
    // All rows in one call, whose vectors then hide each other's latency.
    set_.multiply_by_silu(sums.data, gates.data, sums.count * set_.panel_width, sums.data);
    copy_rows(sums, up.output.columns(panel * set_.panel_width, sums.width));
  });
}

}  // namespace serve::detail
