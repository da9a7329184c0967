#pragma once

#include <string>

#include "core/housekeeping/memory_report.h"
#include "server/stats/request_stats.h"

namespace ballast {

// The text that Prometheus scrapes. Every family is declared, even with no series.
std::string RenderMetrics(const MemoryReport& memory, const RequestStats::ByModel& requests);

}  // namespace ballast
