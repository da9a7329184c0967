#pragma once

#include <ballast/v1/ballast.pb.h>

#include "server/stats/request_stats.h"

namespace ballast {

v1::Timings TimingsMessage(const Timings& timings);

// Adds the totals of serving, and the lists of requests.
void AddRequestReports(const RequestStats& stats, v1::GetMemoryResponse& reply);

}  // namespace ballast
