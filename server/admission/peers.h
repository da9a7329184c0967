#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "core/base/units.h"
#include "server/admission/allowance.h"
#include "server/admission/poller.h"

namespace ballast {

// The allowance of both ports for connections, and for the requests that they carry. A connection that
// carries none is idle, and is closed when another needs its room, the longest idle first. Thread-safe.
class Peers {
 public:
  // Each may take room that those before it may not, so that a daemon which is full can still be managed.
  enum class Rank : uint8_t { kInference, kQuery, kManagement };

  // A connection's charge. It ends before its poller does.
  class Seat {
   public:
    Seat(Peers& peers, uint64_t key) : peers_(peers), key_(key) {}
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();

    // No other connection of the process has it.
    uint64_t key() const { return key_; }
    // If it is idle, it has been so only since now.
    void Touch();
    // False if there is no room.
    bool Resize(int64_t bytes, Clock::duration grace = {});

   private:
    Peers& peers_;
    const uint64_t key_;
  };

  // A request's charge. While it lasts, its connection is not idle.
  class Use {
   public:
    Use(Peers& peers, uint64_t key, int64_t bytes) : peers_(peers), key_(key), bytes_(bytes) {}
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    friend class Peers;
    Peers& peers_;
    const uint64_t key_;
    const int64_t bytes_;
    Allowance::Grant charge_;
  };

  Peers(int64_t capacity, MemoryManager& memory) : allowance_(capacity, memory) {}

  int64_t capacity() const { return allowance_.capacity(); }
  // Growing throws kNoRoom.
  void Resize(int64_t capacity);

  // Null if there is no room. To close the connection, its key is dismissed from the `poller`. Here and
  // above, none is closed that has been idle for less than the `grace`.
  std::unique_ptr<Seat> Admit(Poller& poller, int64_t bytes, Clock::duration grace = {});
  // Null if there is no room for that rank, or the connection has been closed.
  std::unique_ptr<Use> Begin(uint64_t key, int64_t bytes, Rank rank);
  // False if there is none to close.
  bool CloseIdlest(Clock::duration grace = {}, uint64_t spared = Poller::kNoKey);

 private:
  struct Idle {
    uint64_t key;
    Clock::time_point since;
  };
  struct Connection {
    Poller* poller = nullptr;
    Grants charge;
    int64_t uses = 0;
    std::list<Idle>::iterator place;  // Only while it has no uses.
  };

  std::optional<Allowance::Grant> MakeRoom(int64_t bytes, Clock::duration grace, uint64_t spared);
  // These need the lock.
  Connection* Find(uint64_t key);
  void BecomeIdle(uint64_t key, Connection& connection);

  Allowance allowance_;  // Nobody waits for it, so its grants may end under the lock.

  std::mutex mutex_;  // Guards what follows.
  std::map<uint64_t, Connection> connections_;
  std::list<Idle> idle_;  // The longest idle first.
  int64_t busy_ = 0;      // What closing all of those would leave taken.
  uint64_t last_key_ = Poller::kListenerKey;
};

}  // namespace ballast
