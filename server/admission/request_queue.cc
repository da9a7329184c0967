#include "server/admission/request_queue.h"

#include <algorithm>
#include <iterator>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr int64_t kPlacesPerKeptPlace = 16;
constexpr int64_t kAssuredPlaces = 4;  // For each model that a key uses, however full the queue is.
constexpr int64_t kMostUnread = 64;    // Of one key, for it to get a provisional place.
constexpr size_t kLongerThanAnyName = 256;

}  // namespace

int64_t RequestQueue::common() const { return capacity_ - capacity_ / kPlacesPerKeptPlace; }

bool RequestQueue::Admits(const Held& key, const std::string& model) const {
  const auto found = key.by_model.find(model);
  const bool is_new = found == key.by_model.end();
  const int64_t own = is_new ? 0 : found->second;
  const int64_t share = common() / std::ssize(keys_) / (std::ssize(key.by_model) + (is_new ? 1 : 0));
  return taken_ < (own < share ? capacity_ : common()) || own < std::min(kAssuredPlaces, capacity_);
}

RequestQueue::Place::Place(RequestQueue& queue, std::string_view key) : queue_(queue), key_(key) {
  const std::scoped_lock lock(queue_.mutex_);
  Held& held = queue_.keys_[key_];
  if (queue_.taken_ < queue_.common()) {
    state_ = State::kUnread;
    ++queue_.taken_;
  } else if (held.unread < std::min(kMostUnread, queue_.capacity_)) {
    state_ = State::kProvisional;
  } else {
    return;
  }
  ++held.unread;
}

RequestQueue::Place::~Place() {
  const std::scoped_lock lock(queue_.mutex_);
  Leave();
}

void RequestQueue::Place::Leave() {
  if (state_ == State::kRefused) return;
  Held& held = queue_.keys_.at(key_);
  if (state_ != State::kProvisional) --queue_.taken_;
  if (state_ != State::kSettled) {
    --held.unread;
  } else if (--held.by_model.at(model_) == 0) {
    held.by_model.erase(model_);
  }
  if (held.unread == 0 && held.by_model.empty()) queue_.keys_.erase(key_);
  state_ = State::kRefused;
}

void RequestQueue::Place::Require() const {
  if (state_ == State::kRefused)
    Fail(ErrorCode::kUnavailable, "the queue is full, with {} requests; try again, or raise --max-queue",
         queue_.common());
}

void RequestQueue::Place::SetModel(std::string_view model) {
  if (state_ == State::kRefused || state_ == State::kSettled) return;
  model_ = model.substr(0, kLongerThanAnyName);
  const std::scoped_lock lock(queue_.mutex_);
  Held& held = queue_.keys_.at(key_);
  if (state_ == State::kProvisional && !queue_.Admits(held, model_)) {
    Leave();
    return;
  }
  ++held.by_model[model_];
  --held.unread;
  if (state_ == State::kProvisional) ++queue_.taken_;
  state_ = State::kSettled;
}

}  // namespace ballast
