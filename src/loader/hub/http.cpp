#include <cstdlib>
#include <exception>
#include <memory>
#include <thread>

#include <curl/curl.h>
#include <fmt/format.h>

#include <serve/core/version.hpp>

#include "src/loader/hub/download.hpp"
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

}  // namespace serve::detail
