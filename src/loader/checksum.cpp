#include "src/loader/checksum.hpp"

#include <array>
#include <fstream>
#include <memory>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <serve/core/error.hpp>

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

}  // namespace serve::detail
