#include "server/admission/message_sizes.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

constexpr size_t kPrefixBytes = 5;
constexpr size_t kMostUnclaimed = 4096;

}  // namespace

void MessageSizes::Open(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  if (unclaimed_.size() == kMostUnclaimed) streams_.erase(unclaimed_.extract(unclaimed_.begin()).value());
  streams_.try_emplace(ticket);
  unclaimed_.insert(ticket);
}

void MessageSizes::PostData(Ticket ticket, std::string_view data) {
  std::unique_lock lock(mutex_);
  const auto found = streams_.find(ticket);
  if (found == streams_.end()) return;
  Stream& stream = found->second;
  while (!data.empty()) {
    if (stream.unread > 0) {
      const int64_t skipped = std::min(stream.unread, std::ssize(data));
      stream.unread -= skipped;
      data.remove_prefix(skipped);
      continue;
    }
    stream.prefix += data.front();
    data.remove_prefix(1);
    if (stream.prefix.size() < kPrefixBytes) continue;
    stream.unread = ReadBigEndian(std::string_view(stream.prefix).substr(1));
    stream.announced.push_back({stream.unread, stream.prefix[0] != 0});
    stream.prefix.clear();
  }
  Notify(lock, stream);
}

void MessageSizes::PostEnd(Ticket ticket) {
  std::unique_lock lock(mutex_);
  const auto found = streams_.find(ticket);
  if (found == streams_.end()) return;
  found->second.ended = true;
  Notify(lock, found->second);
}

void MessageSizes::CloseConnection(uint64_t connection) {
  // gRPC cancels the calls, which then release their streams.
  const std::scoped_lock lock(mutex_);
  users_.erase(connection);
  auto ticket = unclaimed_.lower_bound({connection, 0});
  for (; ticket != unclaimed_.end() && ticket->connection == connection; ticket = unclaimed_.erase(ticket)) {
    streams_.erase(*ticket);
  }
}

void MessageSizes::SetUser(uint64_t connection, uid_t user) {
  const std::scoped_lock lock(mutex_);
  users_[connection] = user;
}

std::optional<uid_t> MessageSizes::UserOf(uint64_t connection) {
  const std::scoped_lock lock(mutex_);
  const auto found = users_.find(connection);
  return found == users_.end() ? std::nullopt : std::optional(found->second);
}

void MessageSizes::Next(Ticket ticket, Listener listener) {
  std::unique_lock lock(mutex_);
  unclaimed_.erase(ticket);
  const auto found = streams_.find(ticket);
  if (found == streams_.end()) {
    lock.unlock();
    listener(std::nullopt);
    return;
  }
  found->second.listener = std::move(listener);
  Notify(lock, found->second);
}

void MessageSizes::Release(Ticket ticket) {
  decltype(streams_)::node_type released;  // Its listener may own a call, so it ends after the lock.
  const std::scoped_lock lock(mutex_);
  unclaimed_.erase(ticket);
  released = streams_.extract(ticket);
}

void MessageSizes::Notify(std::unique_lock<std::mutex>& lock, Stream& stream) {
  if (!stream.listener || (stream.announced.empty() && !stream.ended)) return;
  std::optional<Announcement> next;
  if (!stream.announced.empty()) {
    next = stream.announced.front();
    stream.announced.pop_front();
  }
  const Listener listener = std::exchange(stream.listener, nullptr);
  lock.unlock();
  listener(next);
}

}  // namespace ballast
