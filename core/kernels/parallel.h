#pragma once

#include <cstdint>

namespace ballast {

// Kernels run on the calling thread's OpenMP team, which is also LibTorch's: a second pool would spin beside
// it. No result depends on the number of threads.
void SetComputeThreads(int threads);
// Within a task it is 1, so a kernel that is called there runs on that thread alone.
int ComputeThreads();

// Into how many tasks to cut `bytes` of weights that `tokens` pass through: the same number for each thread,
// of up to `task_bytes` each, or one if it is not worth waking the others.
int64_t ShareCount(int64_t bytes, int64_t tokens, int64_t task_bytes);

void RunTasks(int64_t tasks, void (*run)(const void* context, int64_t task), const void* context);

// Calls body(task) for each task from 0, on whichever thread is free. It must not throw.
template <typename Body>
void ParallelFor(int64_t tasks, const Body& body) {
  RunTasks(
      tasks, [](const void* context, int64_t task) { (*static_cast<const Body*>(context))(task); }, &body);
}

}  // namespace ballast
