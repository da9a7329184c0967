#include "core/kernels/compute_team.h"

#include <omp.h>

namespace ballast {

std::vector<pthread_t> ComputeTeam() {
  std::vector<pthread_t> team(omp_get_max_threads(), pthread_self());
#pragma omp parallel
  team[omp_get_thread_num()] = pthread_self();
  return team;
}

}  // namespace ballast
