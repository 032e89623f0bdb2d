#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <serve/core/types.hpp>

namespace serve::detail {

/// The flags of `servelab serve`, under the same names. docs/server.md says what happens past each limit.
struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;      ///< 0 takes any that is free.
  std::string api_key;  ///< Empty lets everybody in.
  std::vector<std::string> served_model_names;
  std::string record_trace;

  Bytes max_body_size = Bytes{8} << 20;
  std::int64_t max_connections = 4096;
  std::int64_t max_requests = 4096;  ///< Sequences, waiting or running.
  /// For an idle connection, for the whole of a request to arrive, and for a reader to take any more of a reply. It is
  /// longer than the 60 s for which vLLM's client keeps a connection, which therefore never finds one just closed.
  Duration client_timeout{75};
  Duration shutdown_timeout{30};
};

}  // namespace serve::detail
