#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/units.h"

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
  int64_t queued = 0;

  Tally failed;
  // Of the requests that succeeded.
  int64_t rows = 0;  // A batch counts for each of its inputs.
  Tally waiting;
  Tally computing;
  std::chrono::system_clock::time_point last_request;
};

// Counts inference requests by model. Thread-safe.
class RequestStats {
 public:
  using ByModel = std::map<std::string, ModelStats, std::less<>>;
  // Stands for a request that has not been read, or names no model, so that callers cannot mint series.
  static constexpr std::string_view kUnknownModel = "(unknown)";

  // One request, from its arrival, as queued. One thread uses it at a time.
  class Record {
   public:
    explicit Record(RequestStats& stats);
    Record(const Record&) = delete;
    Record& operator=(const Record&) = delete;
    ~Record() { Finish("CANCELLED"); }

    void SetModel(std::string_view model);
    void SetRows(int64_t rows) { rows_ = rows; }
    void Start();
    void AddTokens(int64_t count, Clock::time_point first_token_time);
    // Only the first call counts. `code` is a literal: a gRPC status's name.
    void Finish(std::string_view code);

   private:
    // Moves it to its model's entry, if the name is known by now, and returns with the lock held.
    std::unique_lock<std::mutex> Lock();

    RequestStats& stats_;
    std::string model_;
    ModelStats* entry_ = nullptr;
    bool known_ = false;
    const Clock::time_point arrival_ = Clock::now();
    std::optional<Clock::time_point> start_;
    int64_t rows_ = 1;
    bool has_tokens_ = false;
    bool finished_ = false;
  };

  explicit RequestStats(std::function<bool(std::string_view)> is_model) : is_model_(std::move(is_model)) {}

  ByModel Snapshot() const;

 private:
  std::function<bool(std::string_view)> is_model_;
  mutable std::mutex mutex_;
  ByModel models_;
};

}  // namespace ballast
