#pragma once
// What /metrics says, under the names and with the buckets of vLLM 0.18, so that its dashboards and routers work.

#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include <serve/engine/result.hpp>

namespace serve::detail {

/// The engine's thread records, and any thread may ask for the text. Times are by the engine's clock.
class ServerMetrics {
 public:
  ServerMetrics(const EngineInfo& engine, const std::string& model_name);

  void arrived(RequestId id, Time sent, Tokens prompt_length);
  /// The engine has it as cancelled, but its client got a whole answer.
  void met_stop_string(RequestId id);
  void record(const StepReport& report);

  /// Prometheus's text format.
  std::string text() const;

 private:
  struct Histogram {
    const char* name;
    const char* help;
    std::vector<double> bounds;  ///< Ascending; the last bucket has none.
    std::vector<std::int64_t> counts = std::vector<std::int64_t>(bounds.size() + 1);
    double sum = 0;

    void add(double value);
  };

  struct Tracked {
    Time sent;
    Tokens prompt_length = 0;
    Time first_run = never;
    Time last_token = never;
    bool running = false;
    bool met_stop_string = false;
  };

  void set_running(Tracked& request, bool running);
  void record_token(Tracked& request, Time time);
  void record_end(const Outcome& outcome);
  std::string speculation_text() const;
  std::string histogram_text(const Histogram& histogram) const;

  const EngineInfo* engine_;
  std::string labels_;

  mutable std::mutex mutex_;
  std::unordered_map<RequestId, Tracked> requests_;
  std::int64_t running_ = 0;
  Bytes pool_held_ = 0;
  Tokens prompt_tokens_ = 0;
  Tokens generated_tokens_ = 0;
  Tokens prefix_queries_ = 0;
  Tokens prefix_hits_ = 0;
  std::int64_t preemptions_ = 0;
  std::map<std::string, std::int64_t> endings_{{"abort", 0}, {"error", 0}, {"length", 0}, {"stop", 0}};
  DraftTotals drafts_;
  Histogram first_token_;
  Histogram token_gap_;
  Histogram mean_token_gap_;
  Histogram whole_latency_;
  Histogram queue_time_;
  Histogram prompt_length_;
  Histogram output_length_;
  Histogram step_tokens_;
};

}  // namespace serve::detail
