#include "core/kernels/parallel.h"

#include <omp.h>

#include <atomic>
#include <utility>

#include "core/base/arithmetic.h"

namespace ballast {
namespace {

// A thread's place in InOneRegion(). The tasks of all its loops are numbered in one sequence.
struct RegionPlace {
  std::atomic<int64_t>& taken;
  int threads;
  int64_t next;       // The task that this thread has taken, and not yet run.
  int64_t first = 0;  // Of the loop that it comes to next.
};

thread_local RegionPlace* region_place = nullptr;  // Null within a task too.
thread_local int64_t regions = 0;

void TakePart(std::atomic<int64_t>& taken, void (*run)(const void* context), const void* context) {
  RegionPlace place{taken, omp_get_num_threads(), omp_get_thread_num()};
  region_place = &place;
  run(context);
  region_place = nullptr;
}

}  // namespace

void SetComputeThreads(int threads) { omp_set_num_threads(threads); }

int ComputeThreads() {
  if (region_place != nullptr) return region_place->threads;
  return omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

int64_t ShareCount(int64_t bytes, int64_t tokens, int64_t task_bytes) {
  constexpr int64_t kLeastParallelBytes = 32 << 10;
  const int64_t threads = bytes * tokens < kLeastParallelBytes ? 1 : ComputeThreads();
  return threads * CeilDiv(bytes, threads * task_bytes);
}

void RunTasks(int64_t tasks, void (*run)(const void* context, int64_t task), const void* context) {
  if (RegionPlace* const place = std::exchange(region_place, nullptr)) {
    for (; place->next < place->first + tasks; place->next = place->threads + place->taken++)
      run(context, place->next - place->first);
    place->first += tasks;
    region_place = place;
    return;
  }
  if (tasks <= 1 || ComputeThreads() == 1) {
    for (int64_t task = 0; task < tasks; ++task) run(context, task);
    return;
  }
  ++regions;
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

void RunOnTeam(void (*run)(const void* context), const void* context) {
  if (region_place != nullptr || ComputeThreads() == 1) {
    run(context);
    return;
  }
  ++regions;
  alignas(64) std::atomic<int64_t> taken = 0;
#pragma omp parallel default(none) shared(taken) firstprivate(run, context)
  TakePart(taken, run, context);
}

void AwaitEarlierTasks() {
  if (region_place == nullptr) return;
#pragma omp barrier
}

int64_t ParallelRegions() { return regions; }

}  // namespace ballast
