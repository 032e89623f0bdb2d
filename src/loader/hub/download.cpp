#include "src/loader/hub/download.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <serve/core/version.hpp>

#include "src/support/words.hpp"

namespace serve::detail {
namespace {

constexpr int max_redirects = 10;

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

/// "scheme://host:port" with the default port spelled out, and without any user name or password.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const bool valid = curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const CurlText owned(text, curl_free);
    return owned ? lower_case(text) : std::string();
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (!valid || (scheme != "http" && scheme != "https")) {
    throw InputError(fmt::format("{}: not an http or https address", url));
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

/// The hub's `RateLimit: "resolvers";r=0;t=12`, whose seconds are rounded down, or else anybody's `Retry-After: 12`.
std::optional<Duration> wait_asked_by(const HttpResponse& response) {
  const std::vector<std::string> limit = split(replace_all(response.header("ratelimit"), " ", ""), ';');
  const bool is_used_up = response.status == 429 && limit.size() > 2 && limit[1] == "r=0" && limit[2].starts_with("t=");
  const std::optional<double> wait =
      parse_number(is_used_up ? split(limit[2], ',')[0].substr(2) : response.header("retry-after"));
  return wait && *wait >= 0 ? std::optional(Duration(*wait + 1)) : std::nullopt;
}

void wait_out(Duration wait, const Progress& progress) {
  constexpr std::chrono::milliseconds tick{100};
  const std::string what = fmt::format("rate limited; waiting {:.0f} s", seconds(wait));
  const auto ticks = static_cast<std::int64_t>(wait / tick);
  for (std::int64_t done = 1; done <= ticks; ++done) {
    std::this_thread::sleep_for(tick);
    if (progress) progress(what, done, ticks);
  }
}

/// A single request and its answer, with no redirect followed.
class Exchange {
 public:
  /// With no `sink` the request is a HEAD.
  Exchange(const HttpRequest& request, Bytes offset, const BodySink* sink) : sink_(sink) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started == CURLE_OK) curl_.reset(curl_easy_init());
    if (!curl_) throw Error("libcurl cannot start");

    // Sizes, ranges and checksums refer to the file itself, not to a compressed form of it.
    add_header("Accept-Encoding: identity");
    if (!request.token.empty()) add_header("Authorization: Bearer " + request.token);
    if (offset > 0) add_header(fmt::format("Range: bytes={}-", offset));
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, ("servelab/" + std::string(version())).c_str());
    set(CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 18);
    const long silence = (sink == nullptr ? request.patience.answer : request.patience.stall).count();
    set(CURLOPT_CONNECTTIMEOUT, silence);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, silence);
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    // The curl program and Python read these, the library does not; sites that inspect TLS depend on them.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
      const char* bundle = std::getenv(name);
      if (bundle != nullptr && *bundle != '\0') set(CURLOPT_CAINFO, bundle);
    }
  }

  HttpResponse perform(const std::string& origin) {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK) throw NetworkError(fmt::format("{}: {}", origin, curl_easy_strerror(code)));
    if (response_.status >= 500 || response_.status == 429 || response_.status == 408) {
      throw NetworkError(fmt::format("{}: HTTP status {}", origin, response_.status), wait_asked_by(response_));
    }
    return response_;
  }

  /// The absolute address that the answer redirects to; empty if it does not.
  std::string redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url == nullptr ? "" : url;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void add_header(const std::string& line) { headers_.reset(curl_slist_append(headers_.release(), line.c_str())); }

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t count, void* exchange) {
    auto& self = *static_cast<Exchange*>(exchange);
    const std::string_view line(data, count);
    curl_easy_getinfo(self.curl_.get(), CURLINFO_RESPONSE_CODE, &self.response_.status);
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      self.response_.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    return count;
  }

  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* exchange) {
    auto& self = *static_cast<Exchange*>(exchange);
    try {
      if (self.sink_ != nullptr && self.response_.status / 100 == 2) (*self.sink_)(self.response_, {data, count});
      return count;
    } catch (...) {
      self.failure_ = std::current_exception();  // it must not pass through libcurl's C frames
      return 0;
    }
  }

  const BodySink* sink_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{nullptr, curl_easy_cleanup};
  HttpResponse response_;
  std::exception_ptr failure_;
};

HttpResponse follow(HttpRequest request, Bytes offset, const BodySink* sink, const std::string& until_header) {
  const std::string home = origin_of(request.url);
  std::map<std::string, std::string> custom_headers;
  for (int hop = 0; hop <= max_redirects; ++hop) {
    const std::string origin = origin_of(request.url);
    if (origin != home) request.token.clear();
    if (home.starts_with("https:") && !origin.starts_with("https:")) {
      throw Error(fmt::format("{}: redirects to {}, which is not encrypted", home, origin));
    }
    Exchange exchange(request, offset, sink);
    HttpResponse response = exchange.perform(origin);
    response.headers.merge(custom_headers);
    request.url = exchange.redirect();
    if (request.url.empty() || response.headers.contains(until_header)) return response;
    custom_headers = std::move(response.headers);
    std::erase_if(custom_headers, [](const auto& header) { return !header.first.starts_with("x-"); });
  }
  throw Error(fmt::format("{}: more than {} redirects", home, max_redirects));
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpResponse http_head(const HttpRequest& request, const std::string& until_header) {
  return follow(request, 0, nullptr, until_header);
}

HttpResponse http_get(const HttpRequest& request, Bytes offset, const BodySink& sink) {
  return follow(request, offset, &sink, "");
}

void retry(const Patience& patience, const Progress& progress, const std::function<void()>& attempt,
           const std::function<bool()>& advanced) {
  for (int failures = 0;;) {
    try {
      attempt();
      return;
    } catch (const NetworkError& error) {
      if (advanced && advanced()) failures = 0;
      if (++failures >= patience.attempts) throw;
      if (!error.retry_after) {
        std::this_thread::sleep_for(patience.first_pause * (1 << (failures - 1)));
      } else if (*error.retry_after <= patience.longest_wait) {
        wait_out(*error.retry_after, progress);
      } else {
        throw NetworkError(
            fmt::format("{}, and it asks for a wait of {:.0f} s", error.what(), seconds(*error.retry_after)));
      }
    }
  }
}

std::string url_escape(std::string_view text) {
  if (text.empty()) return "";
  return CurlText(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free).get();
}

namespace {

namespace fs = std::filesystem;

/// A file that is only added to, created with its folders if need be. Closing it gives up its lock.
class AppendedFile {
 public:
  explicit AppendedFile(fs::path path) : path_(std::move(path)) {
    std::error_code error;
    if (path_.has_parent_path()) fs::create_directories(path_.parent_path(), error);
    if (error) throw Error(fmt::format("{}: cannot write: {}", path_.parent_path().string(), error.message()));
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
  }
  ~AppendedFile() { close(descriptor_); }
  AppendedFile(const AppendedFile&) = delete;
  AppendedFile& operator=(const AppendedFile&) = delete;

  const fs::path& path() const { return path_; }
  Bytes size() const { return lseek(descriptor_, 0, SEEK_END); }
  void clear() { check(ftruncate(descriptor_, 0) == 0); }
  void flush() { check(fsync(descriptor_) == 0); }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
      check(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  /// Waits for the lock that huggingface_hub also takes; the system releases it when its holder dies.
  /// Some cluster file systems have no locks, and there the checksum is the only guard.
  void lock() {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) throw Error(fmt::format("{}: cannot write: {}", path_.string(), std::strerror(errno)));
  }

  fs::path path_;
  int descriptor_ = -1;
};

bool is_there(const Download& file) {
  std::error_code missing;
  const auto size = fs::file_size(file.destination, missing);
  return !missing && (!file.size || std::cmp_equal(size, *file.size));
}

void require_space(const Download& file, const AppendedFile& partial) {
  std::error_code unknown;
  const fs::space_info disk = fs::space(partial.path(), unknown);
  const Bytes needed = file.size.value_or(0) - partial.size();
  if (unknown || disk.capacity == 0 || std::cmp_less_equal(needed, disk.available)) return;
  throw Error(fmt::format("{}: needs {} more, but {} has only {} free", file.name, format_size(needed),
                          partial.path().parent_path().string(), format_size(static_cast<Bytes>(disk.available))));
}

/// One request for what `partial` still lacks.
void fetch_rest(const Download& file, AppendedFile& partial, const Progress& progress) {
  const Bytes offset = partial.size();
  if (file.size == offset) return;
  const std::string what = "downloading " + file.name;
  std::optional<Bytes> total;  // known from the first piece of the body on

  const HttpResponse response = http_get(file.request, offset, [&](const HttpResponse& answer, std::string_view bytes) {
    if (!total) {
      if (answer.status != 206) partial.clear();
      const double length = std::clamp(parse_number(answer.header("content-length")).value_or(0), 0.0, 0x1p60);
      total = file.size.value_or(partial.size() + static_cast<Bytes>(length));
    }
    const Bytes done = partial.size() + std::ssize(bytes);
    if (file.size && done > *file.size) {
      partial.clear();
      throw Error(fmt::format("{}: the server sent more than the expected {} bytes", file.name, *file.size));
    }
    partial.append(bytes);
    if (progress && done < *total) progress(what, done, *total);
  });

  if (response.status == 416 && offset > 0) return;  // nothing lies past the offset, so the checksum decides
  if (response.status / 100 != 2) {
    throw InputError(fmt::format("{}: the server refused it with HTTP status {}", file.name, response.status));
  }
  if (file.size && partial.size() < *file.size) throw NetworkError(file.name + ": the transfer ended early");
}

/// Whether the finished file has the right checksum.
bool complete(const Download& file, AppendedFile& partial, const Progress& progress) {
  // Only a new furthest point renews patience, so a server that starts again from 0 each time cannot hold us for ever.
  Bytes furthest = partial.size();
  const auto advanced = [&] {
    const Bytes before = std::exchange(furthest, std::max(furthest, partial.size()));
    return furthest > before;
  };
  retry(file.request.patience, progress, [&] { fetch_rest(file, partial, progress); }, advanced);
  return hash_file(partial.path(), file.hash_kind) == file.hash;
}

}  // namespace

void download(const Download& file, const Progress& progress) {
  if (is_there(file)) return;
  AppendedFile lock(file.lock.empty() ? fs::path(file.destination.string() + ".lock") : file.lock);
  lock.lock();
  if (is_there(file)) return;  // the process that we waited for has fetched it

  AppendedFile partial(file.destination.string() + ".incomplete");
  if (file.size && partial.size() > *file.size) partial.clear();
  require_space(file, partial);
  // The first failure may be the fault of what an earlier run left behind.
  if (!complete(file, partial, progress)) {
    partial.clear();
    if (!complete(file, partial, progress)) {
      fs::remove(partial.path());
      throw Error(fmt::format("{}: downloaded twice, and its checksum is not {}", file.name, file.hash));
    }
  }
  partial.flush();
  fs::rename(partial.path(), file.destination);
  if (progress) progress("downloading " + file.name, partial.size(), partial.size());
}

}  // namespace serve::detail
