#include "src/support/scratch_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <serve/core/error.hpp>

namespace serve::detail {

ScratchFile::ScratchFile(const std::filesystem::path& folder) {
  std::string name = folder / "servelab-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) {
    throw InputError(
        fmt::format("cannot make a file in {}: {}", folder.string(), std::generic_category().message(errno)));
  }
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

bool ScratchFile::write(Bytes offset, std::span<const std::byte> bytes) const {
  return pwrite(descriptor_, bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

bool ScratchFile::read(Bytes offset, std::span<std::byte> bytes) const {
  return pread(descriptor_, bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

void ScratchFile::release(Bytes offset, Bytes size) const {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

Bytes room_for_a_file(const std::filesystem::path& folder) {
  std::error_code error;
  const std::uintmax_t available = std::filesystem::space(folder, error).available;
  if (error) throw InputError(fmt::format("cannot make a file in {}: {}", folder.string(), error.message()));
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  // Pages and states keep their own places in the file, so it may be twice as long as it is full.
  return static_cast<Bytes>(std::min<std::uintmax_t>(available, limit.rlim_cur / 2));
}

}  // namespace serve::detail
