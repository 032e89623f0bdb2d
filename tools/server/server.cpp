#include "tools/server/server.hpp"

#include "tools/server/routes.hpp"

namespace serve::detail {

Server::Server(ServerOptions options) : options_(std::move(options)), http_(options_) {
  if (!options_.record_trace.empty()) trace_.emplace(options_.record_trace);
}

void Server::stop() {
  const std::lock_guard lock(mutex_);
  ++stops_;
  changed_.notify_one();
}

void Server::run(AnyEngine& engine, const ModelShape& shape, Vocabulary vocabulary, const RequestDefaults& defaults) {
  constexpr Duration last_words{1};      // For the errors of requests that are cut short to reach their clients.
  constexpr Duration longest_wait{1e9};  // What the clock's ticks can count.
  ServedModel model{options_.served_model_names, shape, engine.info(), std::move(vocabulary), defaults};
  if (model.names.empty()) model.names.push_back(model.engine.model);
  ServerMetrics metrics(model.engine, model.names.front());
  bool broken = false;
  bool drained = false;
  const auto raise = [this](bool& flag) {
    return [this, &flag] {
      const std::lock_guard lock(mutex_);
      flag = true;
      changed_.notify_one();
    };
  };
  EngineLoop loop(engine, metrics, trace_ ? &*trace_ : nullptr, options_.max_requests, raise(broken));
  http_.start(api_routes(model, loop, metrics));

  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stops_ > 0 || broken; });
  stops_ = 0;
  http_.drain(raise(drained));
  changed_.wait_for(lock, std::min(options_.shutdown_timeout, longest_wait),
                    [&] { return drained || stops_ > 0 || broken; });
  lock.unlock();
  const std::exception_ptr failure = loop.stop();
  lock.lock();
  changed_.wait_for(lock, last_words, [&] { return drained; });
  lock.unlock();
  http_.close();

  if (failure) std::rethrow_exception(failure);
  if (trace_) trace_->finish();
}

}  // namespace serve::detail
