#pragma once

#include <pthread.h>

#include <vector>

namespace ballast {

// The calling thread, and the others that run its kernels.
std::vector<pthread_t> ComputeTeam();

}  // namespace ballast
