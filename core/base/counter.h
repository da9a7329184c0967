#pragma once

#include <atomic>
#include <cstdint>

namespace ballast {

// A number that one thread changes, and any may read or copy.
class Counter {
 public:
  Counter(int64_t value = 0) : value_(value) {}  // NOLINT(google-explicit-constructor)
  Counter(const Counter& other) : value_(other) {}
  Counter& operator=(const Counter& other) {
    if (this != &other) value_.store(other, std::memory_order_relaxed);
    return *this;
  }

  // NOLINTNEXTLINE(google-explicit-constructor)
  operator int64_t() const { return value_.load(std::memory_order_relaxed); }
  Counter& operator+=(int64_t amount) { return *this = *this + amount; }
  Counter& operator-=(int64_t amount) { return *this += -amount; }
  Counter& operator++() { return *this += 1; }
  Counter& operator--() { return *this -= 1; }

 private:
  std::atomic<int64_t> value_;
};

}  // namespace ballast
