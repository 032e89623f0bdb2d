#include "src/loader/checksum.hpp"

#include <array>
#include <cstring>
#include <fstream>
#include <memory>
#include <span>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <link.h>
#include <openssl/evp.h>

#include <serve/core/error.hpp>
#include <serve/core/types.hpp>

namespace serve::detail {

std::string hash_file(const std::filesystem::path& path, HashKind kind) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit_ex(context.get(), kind == HashKind::sha256 ? EVP_sha256() : EVP_sha1(), nullptr) != 1) {
    throw Error(fmt::format("{}: OpenSSL does not offer the hash that checks it", path.string()));
  }
  std::ifstream file(path, std::ios::binary);
  if (file && kind == HashKind::git_blob) {
    const std::string heading = fmt::format("blob {}", std::filesystem::file_size(path));
    EVP_DigestUpdate(context.get(), heading.c_str(), heading.size() + 1);
  }
  std::vector<char> buffer(1 << 20);
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    EVP_DigestUpdate(context.get(), buffer.data(), file.gcount());
  }
  if (!file.eof()) throw Error(fmt::format("{}: cannot read", path.string()));

  std::vector<unsigned char> digest(EVP_MD_CTX_size(context.get()));
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256(std::string_view bytes) {
  std::array<unsigned char, 32> digest{};
  EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

namespace {

struct LoadedObject {
  std::string path;  ///< Empty for the program.
  std::string build_id;
};

std::string build_id_in(const char* notes, std::size_t size, std::size_t alignment) {
  const auto aligned = [&](std::size_t offset) { return ceil_div(offset, alignment) * alignment; };
  for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes + at, sizeof note);
    const char* name = notes + at + sizeof note;
    const std::size_t content = aligned(at + sizeof note + note.n_namesz);
    at = aligned(content + note.n_descsz);
    if (at <= size && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && std::memcmp(name, "GNU", 4) == 0) {
      return {notes + content, note.n_descsz};
    }
  }
  return {};
}

int add_object(dl_phdr_info* object, std::size_t /*size*/, void* list) {
  std::string id;
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
    id += build_id_in(notes, segment.p_memsz, segment.p_align == 8 ? 8 : 4);
  }
  static_cast<std::vector<LoadedObject>*>(list)->push_back({object->dlpi_name, id});
  return 0;
}

const std::vector<LoadedObject>& objects_at_start() {
  static const std::vector<LoadedObject> objects = [] {
    std::vector<LoadedObject> list;
    dl_iterate_phdr(add_object, &list);
    return list;
  }();
  return objects;
}

// Listed before main, since what is loaded later, such as a GPU's driver, differs from run to run.
[[maybe_unused]] const bool objects_are_listed = !objects_at_start().empty();

std::string identify_build() {
  std::string identity;
  for (const auto& [path, id] : objects_at_start()) {
    const bool is_the_kernels = !path.empty() && path.find('/') == std::string::npos;
    if (is_the_kernels) continue;
    try {
      identity += id.empty() ? hash_file(path.empty() ? "/proc/self/exe" : path, HashKind::sha256) : id;
    } catch (const Error&) {
      return {};
    }
  }
  return sha256(identity);
}

}  // namespace

const std::string& build_identity() {
  static const std::string identity = identify_build();
  return identity;
}

}  // namespace serve::detail
