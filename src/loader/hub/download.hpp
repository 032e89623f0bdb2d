#pragma once
// HTTP over libcurl, with redirects followed here so that a token stays with its own server, and downloads that are
// whole and checked once they have their name.

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <serve/core/error.hpp>
#include <serve/core/progress.hpp>
#include <serve/core/types.hpp>

#include "src/loader/checksum.hpp"

namespace serve::detail {

/// No answer, a broken or stalled connection, or a status that says "try later". Trying again may help.
class NetworkError : public Error {
 public:
  explicit NetworkError(const std::string& message, std::optional<Duration> retry_after = {})
      : Error(message), retry_after(retry_after) {}

  std::optional<Duration> retry_after;  ///< If the server has said when.
};

/// How long to keep trying.
struct Patience {
  int attempts = 4;                            ///< Failures in a row before giving up.
  std::chrono::milliseconds first_pause{500};  ///< Doubles after each failure.
  std::chrono::seconds answer{10};             ///< For a HEAD.
  std::chrono::seconds stall{60};              ///< For a GET, the longest time in which nothing arrives.
  std::chrono::seconds longest_wait{600};  ///< Of those that a server asks for. The hub counts requests by 5 minutes.
};

struct HttpRequest {
  std::string url;
  std::string token;  ///< Sent only to the scheme, host and port of `url`.
  Patience patience;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  /// Empty if there is no such header.
  std::string header(const std::string& name) const;
};

/// Takes the body of a 2xx response piece by piece. What it throws ends the transfer and reaches the caller.
using BodySink = std::function<void(const HttpResponse&, std::string_view bytes)>;

/// Follows redirects until one carries the header `until_header`. The answer keeps the `x-` headers of the
/// redirects before it, where the hub may have said things that it does not repeat. Throws NetworkError.
HttpResponse http_head(const HttpRequest& request, const std::string& until_header);

/// Asks for the bytes from `offset` on; a server may answer 200 and send them all. Throws NetworkError.
HttpResponse http_get(const HttpRequest& request, Bytes offset, const BodySink& sink);

/// Calls `attempt` until it throws no NetworkError, and passes on the last one when patience runs out.
/// `advanced`, if given, says whether the failed attempt got somewhere, which starts the count again. `progress` is
/// told of a wait that the server has asked for.
void retry(const Patience& patience, const Progress& progress, const std::function<void()>& attempt,
           const std::function<bool()>& advanced = {});

/// Percent-encodes everything but letters, digits and `-._~`.
std::string url_escape(std::string_view text);

struct Download {
  HttpRequest request;
  std::filesystem::path destination;
  std::string name;  ///< What messages and progress call the file.
  std::string hash;  ///< Lower-case hexadecimal. Required: nothing else shows that resumed parts belong together.
  HashKind hash_kind = HashKind::sha256;
  std::optional<Bytes> size;
  std::filesystem::path lock;  ///< Keeps other processes out; `<destination>.lock` if empty.
};

/// Does nothing if the destination is there, with the right size where that is known. Otherwise continues
/// `<destination>.incomplete`, checks it and renames it. Throws NetworkError once patience runs out, InputError if the
/// server refuses the file, and Error for a wrong checksum or a full disk.
void download(const Download& file, const Progress& progress);

}  // namespace serve::detail
