#include "core/memory/heap/team.h"

namespace ballast {

Team& Team::OfThisThread() {
  thread_local const TeamPlace place(std::make_shared<Team>());
  return *membership.team;
}

Recruitment::Recruitment() {
  Team::OfThisThread();
  membership.recruiting = true;
}

Recruitment::~Recruitment() { membership.recruiting = false; }

}  // namespace ballast
