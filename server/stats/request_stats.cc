#include "server/stats/request_stats.h"

#include <algorithm>
#include <utility>

#include "core/weights/paging_counters.h"

namespace ballast {

void Histogram::Observe(Clock::duration time) {
  ++buckets[std::ranges::lower_bound(kBounds, std::chrono::duration<double>(time).count()) - kBounds.begin()];
  sum += time;
}

RequestStats::Record::Record(RequestStats& stats) : stats_(stats) {
  const std::scoped_lock lock(stats_.mutex_);
  entry_ = &stats_.models_[std::string(kUnknownModel)];
  ++entry_->queued;
}

std::unique_lock<std::mutex> RequestStats::Record::Lock() {
  const bool learned = !known_ && stats_.is_model_(model_);
  std::unique_lock lock(stats_.mutex_);
  if (!learned) return lock;
  known_ = true;
  const bool counted = stats_.models_.size() <= PagingTable::kMostModels || stats_.models_.contains(model_);
  ModelStats* before =
      std::exchange(entry_, &stats_.models_[counted ? model_ : std::string(PagingTable::kOtherModels)]);
  if (!start_) {
    --before->queued;
    ++entry_->queued;
  }
  return lock;
}

void RequestStats::Record::SetModel(std::string_view model) {
  model_ = model.substr(0, 256);  // Longer than any name.
  Lock();
}

void RequestStats::Record::Start() {
  const std::unique_lock lock = Lock();
  --entry_->queued;
  start_ = Clock::now();
}

void RequestStats::Record::AddTokens(int64_t count, Clock::time_point first_token_time) {
  if (count == 0) return;
  const std::unique_lock lock = Lock();
  entry_->generated_tokens += count;
  if (!std::exchange(has_tokens_, true)) entry_->first_token.Observe(first_token_time - arrival_);
}

void RequestStats::Record::Finish(std::string_view code) {
  if (std::exchange(finished_, true)) return;
  const Clock::time_point now = Clock::now();
  const std::unique_lock lock = Lock();
  if (!start_) --entry_->queued;
  ++entry_->by_code[code];
  entry_->duration.Observe(now - arrival_);
  entry_->last_request = std::chrono::system_clock::now();
  if (code == "OK" && start_) {
    entry_->rows += rows_;
    entry_->waiting.Add(*start_ - arrival_);
    entry_->computing.Add(now - *start_);
  } else {
    entry_->failed.Add(now - arrival_);
  }
}

RequestStats::ByModel RequestStats::Snapshot() const {
  const std::scoped_lock lock(mutex_);
  return models_;
}

}  // namespace ballast
