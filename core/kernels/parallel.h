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

void RunOnTeam(void (*run)(const void* context), const void* context);

// Makes one parallel region of several kernels, which spares a fork and a join for each. Every thread calls
// body(), and must come to the same ParallelFor()s in it. They divide the tasks of each among them, and go on
// to the next without waiting. So outside those tasks it writes nothing that is shared. It must not throw.
template <typename Body>
void InOneRegion(const Body& body) {
  RunOnTeam([](const void* context) { (*static_cast<const Body*>(context))(); }, &body);
}

// Within InOneRegion(), waits until all the tasks so far have ended. Anywhere else they have already.
void AwaitEarlierTasks();

// How many times this thread has woken its team.
int64_t ParallelRegions();

}  // namespace ballast
