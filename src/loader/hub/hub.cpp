// Only the hub's `resolve` addresses are used, since every mirror has those: a HEAD gives a file's commit, hash and
// size, and a GET its content.

#include "src/loader/hub/hub.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include "src/loader/hub/download.hpp"
#include "src/support/files.hpp"
#include "src/support/json.hpp"
#include "src/support/words.hpp"

namespace serve::detail {
namespace {

// One model's folder in the Hugging Face cache, laid out as huggingface_hub does it:
//
//   models--ORG--NAME/blobs/HASH                 the content of a file
//   models--ORG--NAME/snapshots/COMMIT/FILE      a relative link to its blob
//   models--ORG--NAME/refs/REVISION              the commit that a branch or tag last stood at
//   models--ORG--NAME/.no_exist/COMMIT/FILE      an empty mark: the commit has no such file
//   .locks/models--ORG--NAME/HASH.lock

/// Callers check every name with is_plain_path or is_hex.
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

namespace fs = std::filesystem;

/// Whether `text` is exactly `digits` lower-case hexadecimal digits.
bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_commit(std::string_view text) { return is_hex(text, 40); }

/// Whether `name` is a relative path of letters, digits and `-_.` that stays below the folder it is joined to.
bool is_plain_path(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./";
  if (name.size() > 255 || name.find_first_not_of(allowed) != std::string_view::npos) return false;
  return std::ranges::none_of(split(name, '/'), [](const auto& part) { return part.empty() || part[0] == '.'; });
}

CachedRepository::CachedRepository(const fs::path& cache, std::string repository) {
  const std::string name = "models--" + repository.replace(repository.find('/'), 1, "--");
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::optional<std::string> CachedRepository::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  std::error_code unreadable;
  if (!fs::is_regular_file(ref, unreadable)) return std::nullopt;
  const std::string commit(trim(read_text(ref, 1 << 16)));
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void CachedRepository::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path ref = folder_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  write_file(ref, commit);
}

bool CachedRepository::has(const std::string& commit, const std::string& name) const {
  std::error_code unreadable;
  return fs::is_regular_file(snapshot(commit) / name, unreadable);
}

void CachedRepository::link(const std::string& commit, const std::string& name, const std::string& hash) const {
  const fs::path link = snapshot(commit) / name;
  const fs::path target = blob(hash).lexically_relative(link.parent_path());
  fs::create_directories(link.parent_path());
  std::error_code error;
  if (fs::is_symlink(link) && fs::read_symlink(link, error) != target) fs::remove(link);
  fs::create_symlink(target, link, error);
  // Another process may have made the same link a moment ago.
  if (!has(commit, name)) throw fs::filesystem_error("cannot make a symbolic link", link, error);
}

bool CachedRepository::is_marked_absent(const std::string& commit, const std::string& name) const {
  std::error_code unreadable;
  return fs::exists(folder_ / ".no_exist" / commit / name, unreadable);
}

void CachedRepository::mark_absent(const std::string& commit, const std::string& name) const {
  const fs::path mark = folder_ / ".no_exist" / commit / name;
  std::error_code read_only;  // the mark only saves a request, and a shared cache may not take it
  fs::create_directories(mark.parent_path(), read_only);
  if (!read_only) std::ofstream(mark).flush();
}

namespace fs = std::filesystem;

constexpr const char* config_file = "config.json";
constexpr const char* tokenizer_file = "tokenizer.json";
constexpr Bytes max_index_size = 32 << 20;

/// Fetched in this order, so that a snapshot with a tokenizer.json is not missing one of the others.
constexpr std::array optional_files{"generation_config.json", "tokenizer_config.json", "chat_template.jinja",
                                    tokenizer_file};

/// How much of a model is wanted. Each includes those before it.
enum class Need { config, tokenizer, weights };

struct ModelId {
  std::string repository;
  std::string revision;
};

std::optional<ModelId> parse_id(std::string_view text) {
  const std::size_t at = text.find('@');
  const ModelId id{std::string(text.substr(0, at)), at == text.npos ? "main" : std::string(text.substr(at + 1))};
  // The cache writes the slash as "--", so the hub allows no "--" in a name.
  const bool valid = std::ranges::count(id.repository, '/') == 1 && id.repository.find("--") == std::string::npos &&
                     is_plain_path(id.repository) && is_plain_path(id.revision);
  return valid ? std::optional(id) : std::nullopt;
}

std::set<std::string> shard_names(const fs::path& index_path) {
  const Json index = read_json(index_path, max_index_size);
  if (!index.contains("weight_map") || !index["weight_map"].is_object() || index["weight_map"].empty()) {
    throw InputError(fmt::format("{}: has no weight_map", index_path.string()));
  }
  std::set<std::string> names;
  for (const Json& name : index["weight_map"]) {
    if (!name.is_string() || !is_plain_path(name.get<std::string>())) {
      throw InputError(fmt::format("{}: weight_map names {:.80}, which is not a plain file name in the model's folder",
                                   index_path.string(), name.dump(-1, ' ', true)));
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

std::optional<double> size_in(const HttpResponse& answer) {
  return parse_number(answer.header(answer.headers.contains("x-linked-size") ? "x-linked-size" : "content-length"));
}

/// One revision of one model, on the hub and in the cache.
class HubModel {
 public:
  HubModel(const ModelId& id, const HubSettings& settings)
      : id_(id), settings_(settings), cache_(settings.cache, id.repository) {}

  std::optional<fs::path> cached(Need need) const {
    const std::optional<std::string> commit = cache_.commit_of(id_.revision);
    if (!commit || !cache_.has(*commit, config_file)) return std::nullopt;
    const bool tokenizer_known =
        cache_.has(*commit, tokenizer_file) || cache_.is_marked_absent(*commit, tokenizer_file);
    if (need != Need::config && !tokenizer_known) return std::nullopt;
    if (need == Need::weights && !has_weights(*commit)) return std::nullopt;
    return cache_.snapshot(*commit);
  }

  fs::path fetch(Need need, const Progress& progress) const {
    const std::optional<fs::path> copy = cached(need);
    if (settings_.offline) {
      if (copy) return *copy;
      throw HubUnreachable(fmt::format("{}: not complete in {}, and HF_HUB_OFFLINE forbids downloading it",
                                       id_.repository, settings_.cache.string()));
    }

    std::string commit;
    try {
      commit = current_commit(copy ? 1 : settings_.patience.attempts,
                              progress);  // with a copy at hand, nobody wants to wait
    } catch (const Error&) {
      if (copy) return *copy;
      throw;
    }
    for (const char* name : optional_files) {
      if (need != Need::config) fetch_if_present(commit, name, progress);
    }
    fetch_required(commit, config_file, progress);
    if (need == Need::weights) fetch_weights(commit, progress);

    // The ref moves last, and never to a commit of which the cache has less, so what ran offline still does.
    const Need more = need == Need::config ? Need::tokenizer : Need::weights;
    if (need == Need::weights || !cached(more)) cache_.set_commit(id_.revision, commit);
    return cache_.snapshot(commit);
  }

 private:
  std::set<std::string> indexed_files(const std::string& commit) const {
    return cache_.has(commit, weights_index_file) ? shard_names(cache_.snapshot(commit) / weights_index_file)
                                                  : std::set<std::string>{};
  }

  bool has_weights(const std::string& commit) const {
    return std::ranges::all_of(weight_files(cache_.has(commit, single_weights_file), indexed_files(commit)),
                               [&](const std::string& name) { return cache_.has(commit, name); });
  }

  HttpRequest request_for(const std::string& revision, const std::string& name) const {
    return {.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_.repository, url_escape(revision), name),
            .token = settings_.token,
            .patience = settings_.patience};
  }

  /// The hub's word on a file: a 404, or its hash and size. For a large file those are on the redirect to its store.
  HttpResponse ask(const std::string& revision, const std::string& name, int attempts, const Progress& progress) const {
    HttpRequest request = request_for(revision, name);
    request.patience.attempts = attempts;
    HttpResponse answer;
    retry(request.patience, progress, [&] { answer = http_head(request, "x-linked-size"); });
    if (answer.status < 400 || answer.status == 404) return answer;

    std::string advice = fmt::format("check HF_ENDPOINT, which is {}", settings_.endpoint);
    if (answer.status == 401 && settings_.token.empty()) {
      advice = "check the name, or set HF_TOKEN if the model is private or gated";
    } else if (answer.status == 401) {
      advice = "check the name, and that the token (HF_TOKEN or the saved login) is valid";
    } else if (answer.status == 403) {
      advice = fmt::format("ask for access at {}/{} and set HF_TOKEN, or give a folder that holds the model",
                           settings_.endpoint, id_.repository);
    }
    throw InputError(fmt::format("{}: the hub refused {} (HTTP {}); {}", id_.repository, name, answer.status, advice));
  }

  std::string current_commit(int attempts, const Progress& progress) const {
    const HttpResponse answer = ask(id_.revision, config_file, attempts, progress);
    if (answer.status == 404) {
      throw InputError(
          fmt::format("{}: the hub has no such model with a {} at revision '{}' (HTTP 404); check the name",
                      id_.repository, config_file, id_.revision));
    }
    std::string commit = answer.header("x-repo-commit");
    if (!is_commit(commit) || (is_commit(id_.revision) && commit != id_.revision))
      fail_on_answer(config_file, "commit");
    return commit;
  }

  bool fetch_if_present(const std::string& commit, const std::string& name, const Progress& progress) const {
    if (cache_.has(commit, name)) return true;
    if (cache_.is_marked_absent(commit, name)) return false;
    const HttpResponse answer = ask(commit, name, settings_.patience.attempts, progress);
    if (answer.status == 404) {
      // A mirror that merely lacks the file names no commit, and its word should not outlast this run.
      if (answer.header("x-repo-commit") == commit) cache_.mark_absent(commit, name);
      return false;
    }

    std::string hash = answer.header(answer.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
    if (hash.starts_with("W/")) hash.erase(0, 2);
    std::erase(hash, '"');
    if (!is_hex(hash, 40) && !is_hex(hash, 64)) fail_on_answer(name, "checksum");
    const std::optional<double> size = size_in(answer);
    if (size && (*size < 0 || *size > 0x1p53)) fail_on_answer(name, "size");

    download({.request = request_for(commit, name),
              .destination = cache_.blob(hash),
              .name = name,
              .hash = hash,
              .hash_kind = hash.size() == 64 ? HashKind::sha256 : HashKind::git_blob,
              .size = size ? std::optional(static_cast<Bytes>(*size)) : std::nullopt,
              .lock = cache_.lock(hash)},
             progress);
    cache_.link(commit, name, hash);
    return true;
  }

  void fetch_required(const std::string& commit, const std::string& name, const Progress& progress) const {
    if (fetch_if_present(commit, name, progress)) return;
    throw InputError(fmt::format("{}: the hub has no {} (HTTP 404); choose a model with whole safetensors weights",
                                 id_.repository, name));
  }

  void fetch_weights(const std::string& commit, const Progress& progress) const {
    if (has_weights(commit)) return;
    fetch_if_present(commit, weights_index_file, progress);
    const std::set<std::string> names =
        weight_files(is_on_hub(commit, single_weights_file, progress), indexed_files(commit));
    if (names.size() > 1) require_disk_for(commit, names, progress);
    for (const std::string& name : names) {
      fetch_required(commit, name, progress);
    }
  }

  bool is_on_hub(const std::string& commit, const std::string& name, const Progress& progress) const {
    return cache_.has(commit, name) || ask(commit, name, settings_.patience.attempts, progress).status != 404;
  }

  /// Each shard may fit, and the last still find the disk full.
  void require_disk_for(const std::string& commit, const std::set<std::string>& names, const Progress& progress) const {
    double needed = 0;
    for (const std::string& name : names) {
      if (!cache_.has(commit, name))
        needed += size_in(ask(commit, name, settings_.patience.attempts, progress)).value_or(0);
    }
    std::error_code unknown;
    for (const fs::directory_entry& blob : fs::directory_iterator(cache_.blob("any").parent_path(), unknown)) {
      needed -= static_cast<double>(blob.file_size());  // It may be a part of them, or another commit's copy.
    }
    const fs::space_info disk = fs::space(cache_.snapshot(commit), unknown);
    if (unknown || disk.capacity == 0 || needed <= static_cast<double>(disk.available)) return;
    throw Error(fmt::format("{}: needs {} more, but {} has only {} free", id_.repository,
                            format_size(static_cast<Bytes>(std::min(needed, 0x1p60))), settings_.cache.string(),
                            format_size(static_cast<Bytes>(disk.available))));
  }

  [[noreturn]] void fail_on_answer(const std::string& name, std::string_view missing) const {
    throw Error(fmt::format("{}: {} gave no valid {} for {}; check that HF_ENDPOINT is a model hub", id_.repository,
                            settings_.endpoint, missing, name));
  }

  ModelId id_;
  HubSettings settings_;
  CachedRepository cache_;
};

fs::path fetch(const std::string& text, Need need, const Progress& progress, const HubSettings& settings) {
  const std::optional<ModelId> id = parse_id(text);
  if (!id) throw InputError(fmt::format("'{}' is not a hub id, which is org/name or org/name@revision", text));
  try {
    return HubModel(*id, settings).fetch(need, progress);
  } catch (const NetworkError& error) {
    throw HubUnreachable(fmt::format("{}: cannot download it ({}); running again continues where this stopped",
                                     id->repository, error.what()));
  } catch (const fs::filesystem_error& error) {
    throw Error(fmt::format("{}: cannot write: {}", error.path1().string(), error.code().message()));
  }
}

}  // namespace

bool is_hub_id(std::string_view text) { return parse_id(text).has_value(); }

fs::path fetch_model(const std::string& id, const Progress& progress, const HubSettings& settings) {
  return fetch(id, Need::weights, progress, settings);
}

fs::path fetch_model_without_weights(const std::string& id, const Progress& progress, const HubSettings& settings) {
  return fetch(id, Need::tokenizer, progress, settings);
}

fs::path fetch_model_config(const std::string& id, const Progress& progress, const HubSettings& settings) {
  return fetch(id, Need::config, progress, settings) / config_file;
}

std::optional<fs::path> cached_model(const std::string& id, const HubSettings& settings) {
  const std::optional<ModelId> parsed = parse_id(id);
  return parsed ? HubModel(*parsed, settings).cached(Need::weights) : std::nullopt;
}

}  // namespace serve::detail
