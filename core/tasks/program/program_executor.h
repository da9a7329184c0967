#pragma once

#include "core/scheduler/program_runner.h"

namespace ballast {
using ProgramExecutor = ProgramRunner;  // BRIDGE
}
