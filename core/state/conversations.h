#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "core/base/worker.h"
#include "core/state/conversation_file.h"
#include "core/state/state_cache.h"

namespace ballast {

// The conversations that exist, each a file of tokens within the disk's quota, and the order of their turns.
// Only the scheduler's thread uses it.
class Conversations {
 public:
  using Time = std::chrono::system_clock::time_point;

  // One request's place in line, and its change to the conversation. Until that is saved, nothing has
  // changed.
  class Turn {
   public:
    // Throws kInvalidArgument for an id that is empty, too long or not UTF-8.
    Turn(Conversations& all, ConversationName name);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    const ConversationName& name() const { return name_; }
    // Those before it have ended. The rest is for then.
    bool first() const { return all_.lines_.at(name_).front() == this; }

    // Throws kNotFound.
    void RequireExisting() const;
    // Also throws kFailedPrecondition if it is damaged.
    ConversationFile Open() const;
    // Sets aside what saving that many tokens needs, and may be called again with more. Throws
    // kResourceExhausted or kNoRoom.
    void Prepare(int64_t tokens);
    // Each starts to write. `tokens` must last until Saved() is true.
    void Save(TokenMeaning meaning, std::span<const int32_t> tokens);
    void Delete();
    // True once it is on disk. Throws if it could not be written.
    bool Saved();
    bool saving() const { return writing_.valid(); }

   private:
    Conversations& all_;
    ConversationName name_;
    Reservation entry_charge_;
    int64_t promised_bytes_ = 0;
    Reservation disk_;
    std::optional<int64_t> saved_tokens_;  // Nothing if it is being deleted.
    std::future<void> writing_;
  };

  // Finds those of earlier runs. Each is deleted a `lifetime` after its last turn, or never if that is 0.
  // With no lifetime, those that have been idle for a day go when another needs their room. `wake` is called,
  // on another thread, after each write.
  Conversations(const Path& folder, std::optional<std::chrono::milliseconds> lifetime, MemoryManager& memory,
                StateCache& states, const std::function<void()>& wake);

  // One owner's: of one model, or of all if that is empty.
  std::vector<ConversationListing> List(std::string_view model, std::string_view owner) const;
  // What that list takes on its way to the caller.
  int64_t ListBytes(std::string_view model, std::string_view owner) const;

  // The memory that the index of conversations takes, and the most that new ones may bring it to.
  int64_t index_bytes() const { return index_bytes_; }
  void SetCapacity(int64_t bytes) { capacity_ = bytes; }
  // Deletes those whose last turn is older than their lifetime.
  void Expire(Time now);
  // Thread-safe.
  int64_t size() const { return size_; }
  // Nothing is written afterwards.
  void Stop() { writer_.Stop(); }

 private:
  struct Entry {
    Reservation charge;
    Reservation disk;
    int64_t tokens = 0;
    Time last_turn;
  };

  void Find(const Path& path);
  void Add(const ConversationName& name, Entry entry);
  void Remove(const ConversationName& name);
  // Deletes the one that has been idle longest, if its last turn was no later than `time`.
  bool DeleteOldest(Time time);
  bool GiveWay();
  Path PathOf(const ConversationName& name) const { return folder_ / ConversationFile::NameOf(name); }

  const Path folder_;
  const std::optional<std::chrono::milliseconds> lifetime_;
  MemoryManager& memory_;
  StateCache& states_;
  std::map<ConversationName, Entry> entries_;
  std::set<std::pair<Time, const ConversationName*>> by_age_;
  std::map<ConversationName, std::deque<const Turn*>> lines_;
  Counter size_;
  int64_t index_bytes_ = 0;
  int64_t promised_bytes_ = 0;  // For the entries of turns that are running.
  int64_t capacity_ = kSaturated;
  Worker writer_;
};

}  // namespace ballast
