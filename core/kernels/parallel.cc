#include "core/kernels/parallel.h"

#include <omp.h>

#include <atomic>

#include "core/base/arithmetic.h"

namespace ballast {

void SetComputeThreads(int threads) { omp_set_num_threads(threads); }

int ComputeThreads() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

int64_t ShareCount(int64_t bytes, int64_t tokens, int64_t task_bytes) {
  constexpr int64_t kLeastParallelBytes = 32 << 10;
  const int64_t threads = bytes * tokens < kLeastParallelBytes ? 1 : ComputeThreads();
  return threads * CeilDiv(bytes, threads * task_bytes);
}

void RunTasks(int64_t tasks, void (*run)(const void* context, int64_t task), const void* context) {
  if (tasks == 1 || ComputeThreads() == 1) {
    for (int64_t task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  // Each thread's first task is its own, which spares the smallest jobs a contended counter.
  alignas(64) std::atomic<int64_t> taken = 0;
#pragma omp parallel default(none) shared(taken) firstprivate(tasks, run, context)
  {
    const int64_t threads = omp_get_num_threads();
    for (int64_t task = omp_get_thread_num(); task < tasks; task = threads + taken++) {
      run(context, task);
      if (tasks <= threads) break;
    }
  }
}

}  // namespace ballast
