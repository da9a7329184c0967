#include "core/weights/read_queue.h"

#include <algorithm>

namespace ballast {

ReadQueue::ReadQueue() {
  for (int i = 0; i < kThreads; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { Serve(stop); });
}

void ReadQueue::Run(Lock& lock, Read& read) {
  read.state = Read::State::kRunning;
  lock.unlock();
  try {
    read.file->Read(read.offset, read.bytes, read.room);
  } catch (...) {
    read.failure = std::current_exception();
  }
  lock.lock();
  read.state = Read::State::kIdle;
  finished_.notify_all();
}

void ReadQueue::Serve(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (wanted_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    Read& read = *queue_.front();
    queue_.pop_front();
    Run(lock, read);
  }
}

void ReadQueue::Submit(std::span<Read> reads) {
  for (Read& read : reads) {
    {
      const Lock lock(mutex_);
      queue_.push_back(&read);
      read.state = Read::State::kQueued;
    }
    wanted_.notify_one();
  }
}

void ReadQueue::Await(Read& read) {
  Lock lock(mutex_);
  // With every core busy, that is sooner than waiting for another thread's turn.
  if (read.state == Read::State::kQueued) {
    std::erase(queue_, &read);
    Run(lock, read);
  }
  finished_.wait(lock, [&] { return read.state == Read::State::kIdle; });
  if (read.failure) std::rethrow_exception(read.failure);
}

void ReadQueue::Withdraw(std::span<Read> reads) {
  Lock lock(mutex_);
  for (Read& read : reads) {
    if (read.state != Read::State::kQueued) continue;
    std::erase(queue_, &read);
    read.state = Read::State::kIdle;
  }
  finished_.wait(lock, [&] { return std::ranges::count(reads, Read::State::kRunning, &Read::state) == 0; });
}

}  // namespace ballast
