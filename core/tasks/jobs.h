#pragma once

#include "core/tasks/job_services.h"  // BRIDGE
#include "core/tasks/request_checks.h"
