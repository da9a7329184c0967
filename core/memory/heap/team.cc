#include "core/memory/heap/team.h"

namespace ballast {

Team& Team::OfThisThread() {
  thread_local const TeamPlace place(std::make_shared<Team>());
  return *membership.team;
}

void Team::RunOnGrower(const std::function<void()>& action) {
  const auto act_for_leader = [&] {
    ActingThread() = leader_;
    action();
  };
  grower_.Run(act_for_leader).get();
}

Recruitment::Recruitment() {
  Team::OfThisThread();
  membership.recruiting = true;
}

Recruitment::~Recruitment() { membership.recruiting = false; }

}  // namespace ballast
