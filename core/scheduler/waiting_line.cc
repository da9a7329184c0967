#include "core/scheduler/waiting_line.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/scheduler/lane.h"

namespace ballast {
namespace {

bool IsBrief(const Job::Demand& demand) { return demand.steps <= WaitingLine::kBriefSteps; }

// The least that each party has been refused. It is not tried for as much again, which keeps a flood cheap.
class Refusals {
 public:
  void Note(const ScheduledJob& task) {
    if (!task.in_line() || !task.refused) return;
    const int64_t bytes = task.job->demand().bytes;
    int64_t& least = least_.try_emplace(NameOf(task), bytes).first->second;
    least = std::min(least, bytes);
  }

  bool RuleOut(const ScheduledJob& task) const {
    const auto found = least_.find(NameOf(task));
    return found != least_.end() && task.job->demand().bytes >= found->second;
  }

 private:
  using Name = std::pair<std::string, std::string>;

  static Name NameOf(const ScheduledJob& task) {
    const Party party = task.party();
    return {std::string(party.key), std::string(party.model)};
  }

  std::map<Name, int64_t> least_;
};

}  // namespace

void WaitingLine::Admit(Retry retry) {
  if (retry == Retry::kAll) {
    for (ScheduledJob& task : jobs_) task.refused = false;
  }
  bool changed = TryHeads(retry) || retry != Retry::kNobody;
  changed = TryUnready() || changed;
  if (changed && std::ranges::any_of(jobs_, &ScheduledJob::in_line)) {
    std::map<DeviceId, std::vector<ScheduledJob*>> by_device;
    for (ScheduledJob& task : jobs_) {
      if (task.in_line() && !IsHead(task)) by_device[task.job->demand().device].push_back(&task);
    }
    Slots slots(jobs_, running_);
    for (const auto& [device, tasks] : by_device) {
      TakeTurns(device, tasks, slots);
      LetPass(device, tasks, slots);
    }
  }
  jobs_.remove_if([](const ScheduledJob& task) { return !task.job; });
}

bool WaitingLine::Try(ScheduledJob& task, bool its_turn) {
  ask_(task, its_turn);
  if (!task.job || task.admission != Job::Admission::kStarted) return false;
  task.number = started_++;
  task.caller->Started();
  running_.push_back(std::move(task));
  return true;
}

// A head keeps its place while its model opens again, or its input is prepared again.
bool WaitingLine::TryHeads(Retry retry) {
  bool changed = false;
  for (auto& [device, line] : devices_) {
    if (!line.head) continue;
    ScheduledJob& task = *line.head->task;
    if (task.job && (retry != Retry::kNobody || !task.in_line())) {
      Try(task, /*its_turn=*/true);
      if (task.in_line()) NoteRefusal(*line.head);
      changed = changed || task.in_line();
    }
    if (task.job) continue;
    line.head.reset();
    changed = true;
  }
  return changed;
}

// These have just come, or wait for something other than room. With nobody in line, each has its turn.
bool WaitingLine::TryUnready() {
  bool nobody_waits = std::ranges::none_of(
      jobs_, [this](const ScheduledJob& task) { return task.in_line() || IsHead(task); });
  bool changed = false;
  for (ScheduledJob& task : jobs_) {
    if (!task.job || task.in_line() || IsHead(task)) continue;
    const bool its_turn = nobody_waits && std::ssize(running_) < Slots::kCommon;
    Try(task, its_turn);
    if (!task.in_line()) continue;
    if (its_turn) MakeHead(task, task.job->demand().device);
    nobody_waits = false;
    changed = true;
  }
  return changed;
}

void WaitingLine::TakeTurns(DeviceId device, std::vector<ScheduledJob*> tasks, Slots& slots) {
  Turns& turns = devices_[device].turns;
  turns.Arrange(tasks, std::mem_fn(&ScheduledJob::party));
  if (!HeadsBefore(device).empty()) return;
  for (ScheduledJob* task : tasks) {
    if (!slots.HasOneFor(*task, /*passing=*/false)) continue;
    turns.Take(task->party());
    if (Try(*task, /*its_turn=*/true)) {
      slots.Take(running_.back());
    } else if (task->job) {
      MakeHead(*task, device);
      return;
    }
  }
}

void WaitingLine::LetPass(DeviceId device, std::vector<ScheduledJob*> tasks, Slots& slots) {
  const std::vector<Head*> heads = HeadsBefore(device);
  if (heads.empty()) return;
  Refusals refusals;
  for (const Head* head : heads) refusals.Note(*head->task);
  for (const ScheduledJob* task : tasks) refusals.Note(*task);
  const auto is_held = [&](const ScheduledJob* task) {
    if (!task->in_line() || IsHead(*task) || refusals.RuleOut(*task)) return true;
    const Job::Demand& demand = task->job->demand();
    return std::ranges::any_of(heads, [&](const Head* head) {
      if (IsBrief(demand)) return head->brief_passes >= kMostBriefPasses;
      return head->lasting_passes >= kMostLastingPasses || head->device != device ||
             demand.bytes > head->spare;
    });
  };

  Turns& passes = devices_[device].passes;
  std::erase_if(tasks, is_held);
  passes.Arrange(tasks, std::mem_fn(&ScheduledJob::party));
  for (ScheduledJob* task : tasks) {
    if (is_held(task) || !slots.HasOneFor(*task, /*passing=*/true)) continue;
    if (!Try(*task, /*its_turn=*/true)) {
      refusals.Note(*task);
      continue;
    }
    ScheduledJob& passer = running_.back();
    passer.passed = true;
    slots.Take(passer);
    passes.Take(passer.party());
    const Job::Demand& demand = passer.job->demand();
    for (Head* head : heads) {
      if (IsBrief(demand)) {
        ++head->brief_passes;
      } else {
        ++head->lasting_passes;
        head->spare -= demand.bytes;
      }
    }
  }
}

void WaitingLine::MakeHead(ScheduledJob& task, DeviceId device) {
  const Job::Demand& demand = task.job->demand();
  std::optional<Head>& head = devices_[device].head;
  head = Head{.task = &task, .device = device, .since = started_, .spare = demand.room - demand.bytes};
  if (task.in_line()) NoteRefusal(*head);
}

void WaitingLine::NoteRefusal(Head& head) const {
  Company company = CompanyOf(head);
  if (!company.earlier && !company.brief && !company.lasting && !head.holds_all) {
    // Nothing runs on its own device, so it waits for what others' jobs hold on the host.
    head.holds_all = true;
    head.since = started_;
    company = CompanyOf(head);
  }
  // With nothing else running, it may lack only the replies that passers have left.
  if (!company.brief && (company.earlier || company.lasting)) head.brief_passes = 0;
  if (!company.brief && !company.lasting && company.earlier) head.lasting_passes = 0;
  const Job::Demand& demand = head.task->job->demand();
  head.spare = demand.room - demand.bytes - company.lasting_bytes;
}

WaitingLine::Company WaitingLine::CompanyOf(const Head& head) const {
  Company company;
  for (const ScheduledJob& task : running_) {
    const Lane* lane = task.job->lane();
    if (lane == nullptr || (lane->device() != head.device && !head.holds_all)) continue;
    if (task.number < head.since) {
      company.earlier = true;
    } else if (IsBrief(task.job->demand())) {
      company.brief = true;
    } else {
      company.lasting = true;
      company.lasting_bytes += task.job->demand().bytes;
    }
  }
  return company;
}

bool WaitingLine::IsHead(const ScheduledJob& task) const {
  return std::ranges::any_of(
      devices_, [&](const auto& entry) { return entry.second.head && entry.second.head->task == &task; });
}

std::vector<WaitingLine::Head*> WaitingLine::HeadsBefore(DeviceId device) {
  std::vector<Head*> heads;
  for (auto& [own, line] : devices_) {
    if (line.head && (own == device || line.head->holds_all)) heads.push_back(&*line.head);
  }
  return heads;
}

}  // namespace ballast
