#include "server/admission/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "core/base/error.h"

namespace ballast {

Poller::Poller() : epoll_(epoll_create1(EPOLL_CLOEXEC)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  Watch(bell_.get(), kNoKey);
}

void Poller::Watch(int fd, uint64_t key) const {
  const uint32_t writing = key == kNoKey ? 0 : uint32_t{EPOLLOUT};
  epoll_event event{.events = EPOLLIN | EPOLLRDHUP | EPOLLET | writing, .data = {.u64 = key}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return;
  const int error = errno;
  Fail(ErrorCode::kUnavailable, "cannot watch a socket: {}", SystemMessage(error));
}

void Poller::Wake(uint64_t key) {
  std::unique_lock lock(mutex_);
  const bool rung = !woken_.empty();
  woken_.insert(key);
  lock.unlock();
  if (!rung) eventfd_write(bell_.get(), 1);
}

void Poller::Dismiss(uint64_t key) {
  std::unique_lock lock(mutex_);
  dismissed_.insert(key);
  lock.unlock();
  eventfd_write(bell_.get(), 1);
}

void Poller::Gather(std::chrono::milliseconds timeout) {
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(timeout.count()));
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    gathered_.push_back({event.data.u64, (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0});
    if (eventfd_t rings = 0; gathered_.back().key == kNoKey) eventfd_read(bell_.get(), &rings);
  }
  const std::scoped_lock lock(mutex_);
  for (const uint64_t key : woken_) gathered_.push_back({key});
  woken_.clear();
}

Poller::Event Poller::Next(std::chrono::milliseconds timeout) {
  {
    const std::scoped_lock lock(mutex_);
    if (!dismissed_.empty())
      return {.key = dismissed_.extract(dismissed_.begin()).value(), .dismissed = true};
  }
  if (gathered_.empty()) Gather(timeout);
  if (gathered_.empty()) return {};
  const Event event = gathered_.front();
  gathered_.pop_front();
  return event;
}

}  // namespace ballast
