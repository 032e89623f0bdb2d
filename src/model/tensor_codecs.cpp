// Which codec holds a tensor: the scheme's, or one that is exact for what a quantized checkpoint stores.
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <serve/model/tensors.hpp>
#include <serve/quant/published.hpp>

namespace serve::detail {
namespace {

Codebook stored_codebook(const StoredFormat& stored) {
  if (stored.codes == StoredFormat::Codes::fp4) return fp4_codebook(stored.unit);
  Codebook whole_numbers{};
  for (int code = 0; code < 16; ++code) {
    whole_numbers.entries[code] = stored.unit * static_cast<float>(code - 8);
  }
  return whole_numbers;
}

AnyCodec exact_codec(const StoredFormat& stored) {
  switch (stored.form) {
    case Form::fp32:
      return Fp32Codec{};
    case Form::bf16:
      return Bf16Codec{};
    case Form::fp16:
      return Fp16Codec{};
    case Form::int8:
      return AnyCodec::packed<Int8Group>();
    case Form::int4:
      return AnyCodec::packed<Int4Group>();
    case Form::affine4:
      return AnyCodec::packed<Affine4Group>();
    case Form::table4:
      return AnyCodec::packed<Table4Group>(stored_codebook(stored));
    case Form::split_table4:
      return AnyCodec::packed<SplitTable4Group>(stored_codebook(stored));
    default:
      if (stored.codes == StoredFormat::Codes::fp8) return PublishedFp8{};
      return PublishedIntegers{};
  }
}

/// What a reader of results needs to know if a quantized matrix is much larger or slower than its name suggests.
std::string_view how_it_is_held(Form form) {
  if (form == Form::generic) return ", on the generic kernel";
  if (form == Form::bf16) return ", held in bf16";
  return form == Form::fp32 ? ", held in fp32" : "";
}

}  // namespace

bool stays_as_stored(const TensorSpec& tensor, const CodecTable& codecs) {
  if (!tensor.stored || !tensor.role) return false;
  const Form chosen = codecs.weights(*tensor.role, tensor.layer).form();
  return tensor.stored->quantized() ? chosen != Form::fp32 : chosen == Form::bf16;
}

AnyCodec codec_of(const TensorSpec& tensor, const CodecTable& codecs) {
  if (!tensor.role) return Fp32Codec{};
  if (tensor.stored && stays_as_stored(tensor, codecs)) return exact_codec(*tensor.stored);
  return codecs.weights(*tensor.role, tensor.layer);
}

Bytes nominal_bytes(const TensorSpec& tensor, const CodecTable& codecs) {
  if (tensor.stored && stays_as_stored(tensor, codecs)) return tensor.stored->bytes;
  return codec_of(tensor, codecs).bytes(tensor.dims[0], tensor.elements() / tensor.dims[0]);
}

std::string stored_formats(const ModelShape& shape, const CodecTable& codecs) {
  if (shape.stored.empty()) return {};
  std::map<std::pair<std::string, std::string_view>, int> counts;
  for (const TensorSpec& tensor : tensors_of(shape)) {
    if (!tensor.stored || !tensor.stored->quantized()) continue;
    ++counts[{tensor.stored->name, how_it_is_held(codec_of(tensor, codecs).form())}];
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [format, count] : counts) {
    parts.push_back(
        fmt::format("{} ({} {}{})", format.first, count, count == 1 ? "matrix" : "matrices", format.second));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace serve::detail
