#include "tools/server/server.hpp"

#include "tools/server/routes.hpp"

namespace serve::detail {

Server::Server(ServerOptions options) : options_(std::move(options)), http_(options_) {
  if (!options_.record_trace.empty()) trace_.emplace(options_.record_trace);
}

void Server::run(AnyEngine& engine, const ModelShape& shape, Vocabulary vocabulary, const Bell& stop,
                 const RequestDefaults& defaults) {
  constexpr Duration last_words{1};  // For the errors of requests that are cut short to reach their clients.
  ServedModel model{options_.served_model_names, shape, engine.info(), std::move(vocabulary), defaults};
  if (model.names.empty()) model.names.push_back(model.engine.model);
  ServerMetrics metrics(model.engine, model.names.front());
  EngineLoop loop(engine, metrics, trace_ ? &*trace_ : nullptr, options_.max_requests);
  http_.start(api_routes(model, loop, metrics));

  wait_for_first({stop.rung(), loop.broken().rung()});
  stop.clear();
  const Bell& drained = http_.drain();
  wait_for_first({drained.rung(), stop.rung(), loop.broken().rung()}, deadline_in(options_.shutdown_timeout));
  const std::exception_ptr failure = loop.stop();
  wait_for_first({drained.rung()}, deadline_in(last_words));
  http_.close();

  if (failure) std::rethrow_exception(failure);
  if (trace_) trace_->finish();
}

}  // namespace serve::detail
