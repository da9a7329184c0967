#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <type_traits>
#include <vector>

namespace ballast {

// Threads for work that would hold up the scheduler. Tasks begin in order. Thread-safe.
class Worker {
 public:
  // `done` is called after each task, on its thread. `name` is a literal of up to 15 characters.
  Worker(int threads, const std::function<void()>& done, const char* name = "background");

  // For a task that throws nothing.
  void Post(std::function<void()> task);

  template <typename Task>
  std::future<std::invoke_result_t<Task>> Run(Task task) {
    auto packaged = std::make_shared<std::packaged_task<std::invoke_result_t<Task>()>>(std::move(task));
    auto result = packaged->get_future();
    Post([packaged] { (*packaged)(); });
    return result;
  }

  // Returns after the tasks that have begun. The rest never run.
  void Stop();

 private:
  void Work(const std::stop_token& stop, const std::function<void()>& done);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

template <typename Future>
bool IsReady(const Future& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace ballast
