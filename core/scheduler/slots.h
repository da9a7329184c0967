#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <string>

#include "core/scheduler/scheduled_job.h"

namespace ballast {

// Who may have one more job running, as of one moment. Anyone may until kCommon run. After that a party may
// until it has its share of that number, which is split between the keys and then between each key's models,
// and is at least one. So a newcomer never waits for another's answer to end, and no slot is kept idle for
// it.
class Slots {
 public:
  static constexpr int64_t kCommon = 64;

  Slots(const std::list<ScheduledJob>& waiting, const std::list<ScheduledJob>& running);

  // For a job that is in line. Those of its party that have passed do not count against one that has its
  // turn, or they could keep it waiting for ever.
  bool HasOneFor(const ScheduledJob& task, bool passing) const;
  void Take(const ScheduledJob& task);

 private:
  struct Held {
    int64_t in_turn = 0;
    int64_t by_passing = 0;
  };

  Held& HeldBy(const Party& party);

  std::map<std::string, std::map<std::string, Held>> keys_;  // Those that run or are in line, by model.
  int64_t taken_ = 0;
};

}  // namespace ballast
