#pragma once

#include <cstdint>
#include <memory>

#include "core/memory/ledger.h"

namespace ballast {

class MemoryManager;

// Indexes the budgets that the MemoryManager was made with.
using DeviceId = int;
inline constexpr DeviceId kHost = 0;
inline constexpr DeviceId kDisk = 1;  // The state folder.
inline constexpr DeviceId kFirstGpu = 2;

// How long a commitment lasts, which tells whether waiting for it can help.
enum class Lifetime : uint8_t {
  kStanding,     // Until an operator acts: the runtime, the weight window, pinned weights.
  kModel,        // While a model is open. Idle models are closed on demand.
  kRequest,      // Until a request has been answered.
  kReclaimable,  // Until it is wanted: caches, and state that can be spilled.
};

// The right to hold memory that cannot be evicted. It takes none by itself, so weights may use the room
// until the right is exercised. Move-only; the manager must outlive it.
class Commitment {
 public:
  Commitment() = default;
  Commitment(Commitment&& other) noexcept { Swap(other); }
  Commitment& operator=(Commitment other) noexcept {
    Swap(other);
    return *this;
  }
  ~Commitment() { Shrink(bytes_); }

  int64_t bytes() const { return bytes_; }

  // Throws kNoRoom, and changes nothing, if the budget cannot cover it.
  void Grow(int64_t bytes);
  void Shrink(int64_t bytes);

 private:
  friend class MemoryManager;
  friend class Reservation;
  Commitment(MemoryManager* manager, DeviceId device, Lifetime lifetime)
      : manager_(manager), device_(device), lifetime_(lifetime) {}
  void Swap(Commitment& other) noexcept;

  MemoryManager* manager_ = nullptr;
  DeviceId device_ = kHost;
  Lifetime lifetime_ = Lifetime::kRequest;
  int64_t bytes_ = 0;
};

// A charge in the ledger. Take it before allocating, and free before it ends: declare it above the memory
// it stands for. Move-only; the manager must outlive it.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept { Swap(other); }
  Reservation& operator=(Reservation other) noexcept {
    Swap(other);
    return *this;
  }
  ~Reservation() { Shrink(bytes_); }

  int64_t bytes() const { return bytes_; }

  DeviceId device() const { return device_; }

  // Commits and charges `bytes` more. Throws kNoRoom, and changes nothing, if the budget cannot cover it.
  void Grow(int64_t bytes);
  void Shrink(int64_t bytes);
  // Counts it under another purpose.
  void Relabel(Purpose purpose);
  // Hands `bytes` of what it has committed and charged in memory to a new reservation of that lifetime. It
  // cannot fail.
  Reservation Split(int64_t bytes, Lifetime lifetime);

 private:
  friend class MemoryManager;
  Reservation(MemoryManager* manager, DeviceId device, Purpose purpose, int64_t bytes, Commitment commitment);
  void Swap(Reservation& other) noexcept;

  MemoryManager* manager_ = nullptr;
  DeviceId device_ = kHost;
  Purpose purpose_ = Purpose::kRuntime;
  int64_t bytes_ = 0;
  Commitment commitment_;                 // For the part that no other commitment covers.
  std::unique_ptr<Reservation> on_host_;  // For files in a state folder that is itself in memory.
};

}  // namespace ballast
