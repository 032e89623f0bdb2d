#pragma once
// One model's folder in the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--ORG--NAME/blobs/HASH                 the content of a file
//   models--ORG--NAME/snapshots/COMMIT/FILE      a relative link to its blob
//   models--ORG--NAME/refs/REVISION              the commit that a branch or tag last stood at
//   models--ORG--NAME/.no_exist/COMMIT/FILE      an empty mark: the commit has no such file
//   .locks/models--ORG--NAME/HASH.lock

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace serve::detail {

/// Whether `text` is exactly `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, std::size_t digits);

inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

/// Whether `name` is a relative path of letters, digits and `-_.` that stays below the folder it is joined to.
bool is_plain_path(std::string_view name);

/// Callers check every name with the functions above before it gets here.
class CachedRepository {
 public:
  CachedRepository(const std::filesystem::path& cache, std::string repository);

  std::filesystem::path blob(const std::string& hash) const { return folder_ / "blobs" / hash; }
  std::filesystem::path lock(const std::string& hash) const { return locks_ / (hash + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  /// The commit that `revision` is, or last stood for.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  bool has(const std::string& commit, const std::string& name) const;
  void link(const std::string& commit, const std::string& name, const std::string& hash) const;

  bool is_marked_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace serve::detail
