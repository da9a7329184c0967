#include "server/stats/request_stats.h"

#include <algorithm>
#include <utility>

#include "core/weights/paging_counters.h"

namespace ballast {
namespace {

constexpr size_t kMostCurrent = 32;
constexpr size_t kMostFinished = 16;

void CountTokens(const RequestTrace::State& trace, ModelStats& stats) {
  stats.prompt_tokens += trace.prompt_tokens_done - trace.cached_tokens;
  stats.drafted_tokens += trace.drafted_tokens;
  stats.accepted_tokens += trace.accepted_tokens;
}

}  // namespace

void Histogram::Observe(Clock::duration time) {
  ++buckets[std::ranges::lower_bound(kBounds, std::chrono::duration<double>(time).count()) - kBounds.begin()];
  sum += time;
}

RequestStats::Record::Record(const Source& source, const RequestTrace& trace)
    : stats_(*source.stats),
      trace_(trace),
      inference_(source.inference),
      summary_{.id = ++stats_.last_id_, .route = std::string(source.route)} {
  const std::scoped_lock lock(stats_.mutex_);
  entry_ = &*stats_.models_.try_emplace(std::string(kUnknownModel)).first;
  place_ = stats_.records_.insert(stats_.records_.end(), this);
}

std::unique_lock<std::mutex> RequestStats::Record::Lock() {
  const std::string& model = summary_.model;
  const bool learned = !known_ && stats_.is_model_(model);
  std::unique_lock lock(stats_.mutex_);
  if (!learned) return lock;
  known_ = true;
  const bool counted = stats_.models_.size() <= PagingTable::kMostModels || stats_.models_.contains(model);
  entry_ = &*stats_.models_.try_emplace(counted ? model : std::string(PagingTable::kOtherModels)).first;
  return lock;
}

void RequestStats::Record::SetModel(std::string_view model) {
  {
    const std::scoped_lock lock(stats_.mutex_);
    summary_.model = model.substr(0, 256);  // Longer than any name.
  }
  Lock();
}

void RequestStats::Record::Start() {
  if (start_) return;
  const std::unique_lock lock = Lock();
  summary_.started = true;
  start_ = Clock::now();
}

void RequestStats::Record::AddTokens(int64_t count, Clock::time_point first_token_time) {
  if (count == 0) return;
  const std::unique_lock lock = Lock();
  ModelStats& stats = entry_->second;
  if (summary_.generated_tokens == 0) stats.first_token.Observe(first_token_time - arrival_);
  stats.generated_tokens += count;
  summary_.generated_tokens += count;
}

RequestSummary RequestStats::Record::Summary() const {
  RequestSummary summary = summary_;
  summary.trace = trace_.Read();
  return summary;
}

void RequestStats::Record::Finish(std::string_view code) {
  if (std::exchange(finished_, true)) return;
  std::unique_lock lock = Lock();
  summary_.status = code;
  RequestSummary summary = Summary();
  stats_.records_.erase(place_);
  stats_.finished_.push_front(summary);
  if (stats_.finished_.size() > kMostFinished) stats_.finished_.pop_back();
  CountTokens(summary.trace, entry_->second);
  if (inference_) CountEnd(code);
  lock.unlock();
  stats_.log_.Add(std::move(summary));
}

void RequestStats::Record::CountEnd(std::string_view code) {
  const Clock::time_point now = Clock::now();
  ModelStats& stats = entry_->second;
  ++stats.by_code[code];
  stats.duration.Observe(now - arrival_);
  stats.last_request = std::chrono::system_clock::now();
  if (code == "OK" && start_) {
    stats.rows += rows_;
    stats.waiting.Add(*start_ - arrival_);
    stats.computing.Add(now - *start_);
  } else {
    stats.failed.Add(now - arrival_);
  }
}

RequestStats::ByModel RequestStats::Snapshot() const {
  const std::scoped_lock lock(mutex_);
  ByModel models = models_;
  for (const Record* record : records_) {
    ModelStats& stats = models[record->entry_->first];
    if (record->summary_.started) {
      ++stats.running;
      const RequestTrace::State trace = record->trace_.Read();
      CountTokens(trace, stats);
      stats.tuning_steps_left += trace.steps - trace.step;
    } else if (record->inference_) {
      ++stats.queued;
    }
  }
  return models;
}

RequestStats::Listing RequestStats::List() const {
  std::unique_lock lock(mutex_);
  Listing listing{.finished = {finished_.begin(), finished_.end()}};
  for (const bool started : {true, false}) {
    for (const Record* record : records_) {
      if (record->summary_.started == started && listing.current.size() < kMostCurrent)
        listing.current.push_back(record->Summary());
    }
  }
  lock.unlock();
  for (std::vector<RequestSummary>* list : {&listing.current, &listing.finished}) {
    for (RequestSummary& request : *list) {
      if (!request.started && !is_model_(request.model)) request.model = kUnknownModel;
    }
  }
  return listing;
}

void RequestStats::LogRefusal(std::string_view route, std::string_view code) {
  log_.Add({.id = ++last_id_, .route = std::string(route), .status = code});
}

}  // namespace ballast
