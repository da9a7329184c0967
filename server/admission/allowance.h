#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/memory/memory_manager.h"

namespace ballast {

// A fixed amount that is handed out in parts, in order of asking. Later parts overtake the first in line only
// within what it will leave over, so they never delay it. Thread-safe.
class Allowance {
 public:
  // A part, which returns when this ends. That may run others' callbacks, so hold no lock then. Move-only.
  class Grant {
   public:
    Grant() = default;
    Grant(Grant&& other) noexcept { Swap(other); }
    Grant& operator=(Grant other) noexcept {
      Swap(other);
      return *this;
    }
    ~Grant() { ShrinkTo(0); }

    int64_t amount() const { return amount_; }
    void ShrinkTo(int64_t amount);

   private:
    friend class Allowance;
    Grant(Allowance& owner, int64_t amount, bool overtook = false);
    void Swap(Grant& other) noexcept;

    Allowance* owner_ = nullptr;
    int64_t amount_ = 0;
    bool overtook_ = false;
    Reservation charge_;
  };

  // Of things that are only counted.
  explicit Allowance(int64_t capacity) : capacity_(capacity), target_(capacity) {}
  // Of bytes: committed for good, and charged to requests while they are granted.
  Allowance(int64_t capacity, MemoryManager& memory);

  int64_t capacity() const;
  // Growing one of bytes throws kNoRoom. Shrinking takes effect as the grants return.
  void Resize(int64_t capacity);

  // Goes ahead of those who wait, if that leaves `spare`.
  std::optional<Grant> TryTake(int64_t amount, int64_t spare = 0);
  // Calls `granted`, now or on the thread that makes room. It gets no more than the capacity. Askers with
  // different keys take turns.
  void Take(int64_t amount, const void* asker, std::function<void(Grant)> granted, std::string_view key = {});
  // The same for an asker that keeps `held` while it waits, and so goes before those that keep nothing. If
  // such askers could only wait for each other, the last of them is granted nothing, and must let go.
  void TakeMore(int64_t held, int64_t amount, const void* asker, std::function<void(Grant)> granted);
  // Forgets what `asker` still waits for.
  void Withdraw(const void* asker);

 private:
  struct Waiter {
    int64_t amount;
    const void* asker;
    std::function<void(Grant)> granted;
    int64_t held = 0;
    std::string key;
    int64_t round = 0;  // A key has one waiter in each. 0 for those that hold some.
  };

  void Return(int64_t amount, bool overtook);
  std::list<Waiter>::iterator NextToServe();
  void ServeWaiters(std::unique_lock<std::mutex>& lock);

  MemoryManager* memory_ = nullptr;

  mutable std::mutex mutex_;  // Guards what follows. No callback runs under it.
  int64_t capacity_;
  int64_t target_;
  std::vector<Commitment> commitments_;  // Together, the capacity.
  int64_t taken_ = 0;
  int64_t overtaken_ = 0;  // The part of that.
  std::list<Waiter> waiters_;
  bool serving_ = false;
};

// An amount that is granted in steps. Move-only.
class Grants {
 public:
  int64_t amount() const;
  void Add(Allowance::Grant grant) { grants_.push_back(std::move(grant)); }
  void ShrinkTo(int64_t most);

 private:
  std::vector<Allowance::Grant> grants_;
};

}  // namespace ballast
