#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "core/scheduler/scheduled_job.h"
#include "core/scheduler/slots.h"
#include "core/scheduler/turns.h"

namespace ballast {

// The jobs that have not started, and which of them starts next. On each device, keys and models take turns,
// as far as they have slots. A job that finds no memory in its turn is that device's head until it starts. It
// holds up that device's other jobs, but two kinds may pass it, each a limited number of times:
//
//   brief    those that end within kBriefSteps;
//   lasting  those that together fit in what it would leave over.
//
// A count begins again only when the head is refused in a way that passers of that kind cannot have caused.
// So small jobs flow for as long as it could not start anyway, and it is never starved.
//
// Only the scheduler's thread uses it.
class WaitingLine {
 public:
  static constexpr int64_t kBriefSteps = 32;
  static constexpr int64_t kMostBriefPasses = 32;
  static constexpr int64_t kMostLastingPasses = 16;

  // Who tries again, of those that have found no memory.
  enum class Retry : uint8_t { kNobody, kHeads, kAll };
  // Calls the job's Start(). It either sets `admission` and `refused`, or finishes the job.
  using Ask = std::function<void(ScheduledJob& task, bool its_turn)>;

  // Jobs that start are moved to the end of `running`.
  WaitingLine(std::list<ScheduledJob>& running, Ask ask) : running_(running), ask_(std::move(ask)) {}

  // In order of arrival. Others may add to its end, and may finish any of them.
  std::list<ScheduledJob>& jobs() { return jobs_; }
  const std::list<ScheduledJob>& jobs() const { return jobs_; }

  // Starts all that may start. After a running job has ended, `retry` must be kAll.
  void Admit(Retry retry);

 private:
  struct Head {
    ScheduledJob* task;
    DeviceId device;
    int64_t since;  // The number of the first job to start while it waited.
    int64_t spare;  // What lasting passers may yet take.
    int64_t brief_passes = 0;
    int64_t lasting_passes = 0;
    bool holds_all = false;  // It lacks the host's memory, of which jobs on every device take some.
  };

  struct DeviceLine {
    std::optional<Head> head;
    Turns turns;
    Turns passes;  // Passing costs a party no turn, or its large jobs would never have one.
  };

  // What runs in the memory that a head waits for.
  struct Company {
    bool earlier = false;
    bool brief = false;
    bool lasting = false;
    int64_t lasting_bytes = 0;
  };

  // True if it has started, and is the last of those that run.
  bool Try(ScheduledJob& task, bool its_turn);
  // These two return whether the line has changed.
  bool TryHeads(Retry retry);
  bool TryUnready();
  void TakeTurns(DeviceId device, std::vector<ScheduledJob*> tasks, Slots& slots);
  void LetPass(DeviceId device, std::vector<ScheduledJob*> tasks, Slots& slots);

  void MakeHead(ScheduledJob& task, DeviceId device);
  void NoteRefusal(Head& head) const;
  Company CompanyOf(const Head& head) const;
  bool IsHead(const ScheduledJob& task) const;
  // Those that hold up a device's jobs.
  std::vector<Head*> HeadsBefore(DeviceId device);

  std::list<ScheduledJob> jobs_;
  std::list<ScheduledJob>& running_;
  const Ask ask_;
  std::map<DeviceId, DeviceLine> devices_;
  int64_t started_ = 0;
};

}  // namespace ballast
