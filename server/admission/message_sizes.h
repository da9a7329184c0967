#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace ballast {

// Names one HTTP/2 stream of one connection.
struct Ticket {
  uint64_t connection = 0;
  uint32_t stream = 0;
  auto operator<=>(const Ticket&) const = default;
};

// The five bytes in front of a gRPC message.
struct Announcement {
  int64_t size = 0;
  bool compressed = false;
};

// Tells each call the size of its next message before the call reads it. The front door posts the bytes that
// pass, and calls ask. Thread-safe; listeners run with no lock held.
class MessageSizes {
 public:
  // Given nothing if no more messages will come.
  using Listener = std::function<void(std::optional<Announcement>)>;

  void Open(Ticket ticket);
  void PostData(Ticket ticket, std::string_view data);
  void PostEnd(Ticket ticket);
  void CloseConnection(uint64_t connection);
  // Which user of this machine has a connection, where that is known.
  void SetUser(uint64_t connection, uid_t user);
  std::optional<uid_t> UserOf(uint64_t connection);

  // Calls `listener` once, now or later. One listener waits at a time.
  void Next(Ticket ticket, Listener listener);
  // Forgets the stream and its listener.
  void Release(Ticket ticket);

 private:
  struct Stream {
    std::string prefix;
    int64_t unread = 0;  // Of the message that is passing.
    std::list<Announcement> announced;
    bool ended = false;
    Listener listener;
  };

  static void Notify(std::unique_lock<std::mutex>& lock, Stream& stream);

  std::mutex mutex_;
  std::map<Ticket, Stream> streams_;
  std::map<uint64_t, uid_t> users_;
  std::set<Ticket> unclaimed_;  // No call has asked about them, and if gRPC refused them none will.
};

}  // namespace ballast
