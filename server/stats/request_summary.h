#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/scheduler/request_trace.h"

namespace ballast {

// What the log and the report say of a request. It has none of the request's text.
struct RequestSummary {
  int64_t id = 0;
  std::string route;
  std::string model;
  std::string_view status;  // A literal: a gRPC status's name. Empty until it has ended.
  bool started = false;
  int64_t generated_tokens = 0;
  RequestTrace::State trace;
};

// To the microsecond, by the names that the log and HTTP replies give them.
inline std::array<std::pair<std::string_view, double>, 5> InMilliseconds(const Timings& timings) {
  const auto in = [](Clock::duration time) {
    return static_cast<double>(std::chrono::floor<std::chrono::microseconds>(time).count()) / 1000;
  };
  return {{{"total_ms", in(timings.total)},
           {"queued_ms", in(timings.queued())},
           {"paging_ms", in(timings.paging)},
           {"prefill_ms", in(timings.prefill)},
           {"decode_ms", in(timings.decode)}}};
}

}  // namespace ballast
