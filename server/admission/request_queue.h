#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace ballast {

// Counts the inference requests that have not started. The last sixteenth of its places is kept for the keys
// and models that have less than an equal share, and one that has next to none gets a place even when all are
// taken. Thread-safe.
class RequestQueue {
 public:
  // One request's, from its arrival until this ends. Its key is known at once, and its model only when its
  // body has been read. So if the queue is crowded, the place is provisional until then.
  class Place {
   public:
    Place(RequestQueue& queue, std::string_view key);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    // Throws kUnavailable if the request has been refused.
    void Require() const;
    // Settles the place, or refuses the request. Only the first call counts.
    void SetModel(std::string_view model);

   private:
    enum class State : uint8_t { kRefused, kProvisional, kUnread, kSettled };

    void Leave();

    RequestQueue& queue_;
    const std::string key_;
    std::string model_;
    State state_ = State::kRefused;
  };

  explicit RequestQueue(int64_t capacity) : capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }

 private:
  // What one key has. It is there only while that is something.
  struct Held {
    int64_t unread = 0;  // Provisional or not.
    std::map<std::string, int64_t> by_model;
  };

  // The places that anyone may take.
  int64_t common() const;
  // Whether a key that is in `keys_` may have one more place for that model.
  bool Admits(const Held& key, const std::string& model) const;

  const int64_t capacity_;

  std::mutex mutex_;   // Guards what follows. Nothing is called under it.
  int64_t taken_ = 0;  // Provisional places apart.
  std::map<std::string, Held> keys_;
};

}  // namespace ballast
