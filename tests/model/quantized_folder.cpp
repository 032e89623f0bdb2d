#include "tests/model/quantized_folder.hpp"

#include <fstream>

#include "src/backend/weight_reader.hpp"
#include "src/loader/safetensors.hpp"
#include "src/text/calibration_text.hpp"

namespace serve::test {

std::filesystem::path quantized_path(const std::string& name) { return source_path("tests/data/quantized") / name; }

QuantizedFolder::QuantizedFolder(const std::string& name)
    : config(detail::read_json(quantized_path(name) / "config.json", 1 << 20)) {
  const detail::SafetensorsFile file(quantized_path(name) / "model.safetensors");
  for (const auto& [key, tensor] : file.tensors()) {
    tensors[key] = {tensor.type, tensor.dims,
                    std::string(reinterpret_cast<const char*>(file.map(tensor).data()), tensor.bytes)};
  }
}

Model QuantizedFolder::save_and_open() const {
  detail::Json header;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t start = data.size();
    data += tensor.bytes;
    header[name] = {{"dtype", tensor.type}, {"shape", tensor.dims}, {"data_offsets", {start, data.size()}}};
  }
  const std::string text = header.dump();
  const std::uint64_t length = text.size();
  std::ofstream(path() / "model.safetensors").write(reinterpret_cast<const char*>(&length), sizeof length)
      << text << data;
  std::ofstream(path() / "config.json") << config.dump();
  return open_model(path());
}

boost::test_tools::predicate_result QuantizedFolder::is_refused(std::string_view part) const {
  return refuses([&] { save_and_open(); }, part);
}

std::map<std::string, std::vector<float>> weights_as_loaded(const Model& model, const CodecTable& codecs, int threads) {
  detail::ThreadPool pool(threads);
  const BackendOptions options{.calibration = detail::calibration_windows};
  detail::WeightReader reader(model, codecs, options, pool);
  std::map<std::string, std::vector<float>> weights;
  for (const detail::TensorSpec& tensor : detail::tensors_of(model.shape)) {
    std::vector<float>& values = weights[tensor.name];
    if (!tensor.role) {
      values = reader.floats(tensor.name);
      continue;
    }
    const detail::MatrixFormat format = reader.format(tensor.name);
    const AnyCodec& codec = format.codec;
    values.resize(ceil_div(tensor.dims[0], codec.rows()) * codec.rows() * format.inputs);
    reader.read_matrix(tensor.name, [&](int first_row, int rows, const std::byte* blocks) {
      for (int row = 0; row < rows; row += codec.rows()) {
        codec.decode(blocks + codec.bytes(row, format.inputs), format.inputs,
                     &values[(first_row + row) * tensor.dims[1]]);
      }
    });
    values.resize(tensor.elements());
  }
  return weights;
}

}  // namespace serve::test
