#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/units.h"
#include "server/stats/request_log.h"

namespace ballast {

struct Histogram {
  // In seconds.
  static constexpr std::array kBounds = {0.005, 0.01, 0.025, 0.05, 0.1,  0.25,  0.5,  1.0,
                                         2.5,   5.0,  10.0,  30.0, 60.0, 120.0, 300.0};

  void Observe(Clock::duration time);

  std::array<int64_t, kBounds.size() + 1> buckets{};  // Not cumulative. The last has no bound.
  Clock::duration sum{};
};

struct Tally {
  void Add(Clock::duration spent) {
    ++count;
    time += spent;
  }

  int64_t count = 0;
  Clock::duration time{};
};

struct ModelStats {
  std::map<std::string_view, int64_t> by_code;
  Histogram duration;
  Histogram first_token;
  int64_t generated_tokens = 0;
  int64_t prompt_tokens = 0;  // Those that have been computed.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t queued = 0;
  int64_t running = 0;  // With tuning.
  int64_t tuning_steps_left = 0;

  Tally failed;
  // Of the requests that succeeded.
  int64_t rows = 0;  // A batch counts for each of its inputs.
  Tally waiting;
  Tally computing;
  std::chrono::system_clock::time_point last_request;
};

// Counts inference requests by model, knows those in progress, and logs each as it ends. Thread-safe.
class RequestStats {
 public:
  using ByModel = std::map<std::string, ModelStats, std::less<>>;
  // Stands for a request that has not been read, or names no model, so that callers cannot mint series.
  static constexpr std::string_view kUnknownModel = "(unknown)";

  // Where a request comes from. Without `stats` it is not recorded.
  struct Source {
    RequestStats* stats = nullptr;
    std::string_view route;
    bool inference = true;  // Otherwise it is shown and logged, but counted only as running.
  };

  struct Listing {
    std::vector<RequestSummary> current;   // Those that have started first, and then the oldest.
    std::vector<RequestSummary> finished;  // The latest first.
  };

  // One request, from its arrival, as queued. One thread uses it at a time.
  class Record {
   public:
    // The trace outlives it.
    Record(const Source& source, const RequestTrace& trace);
    Record(const Record&) = delete;
    Record& operator=(const Record&) = delete;
    ~Record() { Finish("CANCELLED"); }

    void SetModel(std::string_view model);
    void SetRows(int64_t rows) { rows_ = rows; }
    // Only the first call counts.
    void Start();
    void AddTokens(int64_t count, Clock::time_point first_token_time);
    // Only the first call counts. `code` is a literal: a gRPC status's name.
    void Finish(std::string_view code);

   private:
    friend class RequestStats;

    // Moves it to its model's entry, if the name is known by now, and returns with the lock held.
    std::unique_lock<std::mutex> Lock();
    // These two need the lock.
    RequestSummary Summary() const;
    void CountEnd(std::string_view code);

    RequestStats& stats_;
    const RequestTrace& trace_;
    const bool inference_;
    RequestSummary summary_;  // Without its trace. It changes only under the lock, as `entry_` does.
    std::list<const Record*>::iterator place_;
    ByModel::value_type* entry_ = nullptr;
    bool known_ = false;
    const Clock::time_point arrival_ = Clock::now();
    std::optional<Clock::time_point> start_;
    int64_t rows_ = 1;
    bool finished_ = false;
  };

  explicit RequestStats(std::function<bool(std::string_view)> is_model) : is_model_(std::move(is_model)) {}

  ByModel Snapshot() const;
  // Both lists are short. A name that is no model's is left out, since it could be any text.
  Listing List() const;
  // Logs a request that is refused before it has a record. `code` is as for Record::Finish().
  void LogRefusal(std::string_view route, std::string_view code);

 private:
  std::function<bool(std::string_view)> is_model_;
  mutable std::mutex mutex_;
  ByModel models_;                    // Snapshot() adds the part of the requests that have not finished.
  std::list<const Record*> records_;  // Those that have not finished, the oldest first.
  std::deque<RequestSummary> finished_;
  std::atomic<int64_t> last_id_ = 0;
  RequestLog log_;
};

}  // namespace ballast
