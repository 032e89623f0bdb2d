#include "src/loader/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <serve/core/error.hpp>
#include <serve/quant/floats.hpp>

#include "src/loader/fields.hpp"

namespace serve::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr Bytes length_bytes = 8;
constexpr Bytes largest_header = 100'000'000;  // the format's own limit
constexpr double largest_count = 0x1p50;       // exact in a double, and far from overflow when added to

[[noreturn]] void refuse(const std::filesystem::path& file, std::string_view cause) {
  throw InputError(fmt::format("{}: {}", file.string(), cause));
}

std::vector<std::int64_t> read_counts(const Fields& entry, const std::string& key) {
  const Json* list = entry.find(key);
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<double>() < largest_count;
  };
  if (list == nullptr || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    entry.refuse(key, "expected a list of sizes");
  }
  return list->get<std::vector<std::int64_t>>();
}

/// 0 for a type that nothing here reads.
int element_bytes(const StoredTensor& tensor) {
  if (tensor.type == "I8" || tensor.type == "U8" || tensor.type.starts_with("F8_")) return 1;
  return tensor.type == "I32" ? 4 : tensor.float_bytes();
}

StoredTensor read_entry(const Fields& entry, Bytes data_start) {
  const std::vector<std::int64_t> range = read_counts(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) entry.refuse("data_offsets", "expected a start and an end");
  StoredTensor tensor{entry.text("dtype"), read_counts(entry, "shape"), data_start + range[0], range[1] - range[0]};
  double expected = element_bytes(tensor);
  for (const std::int64_t dim : tensor.dims) {
    expected *= static_cast<double>(dim);
  }
  if (element_bytes(tensor) != 0 && expected != static_cast<double>(tensor.bytes)) {
    entry.refuse("shape", fmt::format("in {} that takes {} bytes, but it has {}", tensor.type, expected, tensor.bytes));
  }
  return tensor;
}

/// The format does not promise alignment.
template <class Half>
void widen(const std::byte* bytes, std::int64_t count, float* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    Half half;
    std::memcpy(&half, bytes + i * sizeof half, sizeof half);
    values[i] = half.value();
  }
}

}  // namespace

int StoredTensor::float_bytes() const {
  if (type == "BF16" || type == "F16") return 2;
  return type == "F32" ? 4 : 0;
}

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)), stream_(nullptr, std::fclose) {
  std::error_code error;
  // Opening a pipe would wait for ever.
  if (!std::filesystem::is_regular_file(path_, error)) refuse(path_, error ? error.message() : "not a file");
  stream_.reset(std::fopen(path_.c_str(), "rbe"));
  if (!stream_) refuse(path_, std::strerror(errno));

  const std::string text = read_header();
  const Json header = parse_json(text, path_.string() + ": header");
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      const Fields fields(entry, fmt::format("{}: tensor {}: ", path_.string(), excerpt(name)));
      tensors_.emplace(name, read_entry(fields, length_bytes + std::ssize(text)));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) metadata_.emplace(key, value);
    }
  }
  check_extents();
}

std::string SafetensorsFile::read_header() {
  std::string beginning(32, '\0');
  beginning.resize(std::fread(beginning.data(), 1, beginning.size(), stream_.get()));
  refuse_lfs_pointer(path_, beginning);
  if (std::ssize(beginning) <= length_bytes) refuse(path_, fmt::format("truncated: it has only {} bytes", size()));

  Bytes length = 0;
  std::memcpy(&length, beginning.data(), sizeof length);
  if (length <= 0 || length > largest_header || beginning[length_bytes] != '{') refuse(path_, "not a safetensors file");
  if (length_bytes + length > size()) refuse(path_, "truncated: it ends inside its header");
  std::string text(length, '\0');
  if (pread(fileno(stream_.get()), text.data(), text.size(), length_bytes) != length) refuse(path_, "cannot be read");
  return text;
}

void SafetensorsFile::check_extents() const {
  std::multimap<Bytes, const std::string*> by_offset;
  for (const auto& [name, tensor] : tensors_) {
    if (tensor.bytes > 0) by_offset.emplace(tensor.offset, &name);
  }
  const Bytes file_size = size();
  Bytes end = 0;
  for (const auto& [offset, name] : by_offset) {
    if (offset < end) refuse(path_, fmt::format("tensor {} overlaps the one before it", excerpt(*name)));
    end = offset + tensors_.at(*name).bytes;
    if (end > file_size) {
      refuse(path_, fmt::format("truncated: tensor {} ends at byte {}, but the file has only {}", excerpt(*name), end,
                                file_size));
    }
  }
}

Bytes SafetensorsFile::size() const {
  struct stat status{};
  if (fstat(fileno(stream_.get()), &status) != 0) refuse(path_, std::strerror(errno));
  return status.st_size;
}

void SafetensorsFile::read(const StoredTensor& tensor, std::int64_t first, std::int64_t count, float* values) const {
  constexpr std::int64_t window_values = std::int64_t{1} << 21;
  const int width = tensor.float_bytes();
  if (width == 0 || first < 0 || count < 0 || count > tensor.bytes / width - first) {
    throw Error(fmt::format("{}: a tensor has no {} floats from element {} on", path_.string(), count, first));
  }
  // Touching a mapping beyond the end of its file would kill the process.
  if (tensor.offset + tensor.bytes > size()) refuse(path_, "truncated since it was opened");

  for (std::int64_t done = 0; done < count; done += window_values) {
    const std::int64_t piece = std::min(window_values, count - done);
    const Bytes start = tensor.offset + (first + done) * width;
    const FileWindow window(fileno(stream_.get()), start, piece * width, path_, FileWindow::Paging::at_once);
    const std::byte* bytes = window.data();
    if (tensor.type == "BF16") {
      widen<BFloat16>(bytes, piece, values + done);
    } else if (tensor.type == "F16") {
      widen<Float16>(bytes, piece, values + done);
    } else {
      std::memcpy(values + done, bytes, piece * width);
    }
  }
}

FileWindow SafetensorsFile::map(const StoredTensor& tensor) const {
  if (tensor.offset + tensor.bytes > size()) refuse(path_, "truncated since it was opened");
  return {fileno(stream_.get()), tensor.offset, tensor.bytes, path_, FileWindow::Paging::on_demand};
}

std::string SafetensorsFile::identity() const {
  using namespace std::chrono_literals;
  struct stat status{};
  if (fstat(fileno(stream_.get()), &status) != 0) refuse(path_, std::strerror(errno));
  const auto since_epoch = [](timespec time) { return time.tv_sec * 1s + time.tv_nsec * 1ns; };
  // A second change within one tick of the disk's clock would leave the times as they are, so let that tick pass.
  const auto changed = since_epoch(status.st_ctim);
  const std::chrono::nanoseconds tick = status.st_ctim.tv_nsec == 0 ? 2s : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - changed;
  if (std::chrono::abs(age) < tick) std::this_thread::sleep_for(tick - age);
  return fmt::format("{} {} {} {} {}", path_.filename().string(), status.st_ino, status.st_size,
                     since_epoch(status.st_mtim).count(), changed.count());
}

}  // namespace serve::detail
