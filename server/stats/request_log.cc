#include "server/stats/request_log.h"

#include <utility>
#include <vector>

#include "core/base/log_fields.h"

namespace ballast {
namespace {

constexpr int64_t kMostUnwritten = 1024;  // So few are within the runtime's headroom.
constexpr auto kAdviceInterval = std::chrono::minutes(10);

}  // namespace

RequestLog::~RequestLog() {
  writer_.Run([] {}).wait();
}

void RequestLog::Add(RequestSummary request) {
  if (!LogEnabled(LogLevel::kInfo)) return;
  if (unwritten_ >= kMostUnwritten) {
    ++dropped_;
    return;
  }
  ++unwritten_;
  writer_.Post([this, request = std::move(request)] {
    Write(request);
    --unwritten_;
  });
}

void RequestLog::Write(const RequestSummary& request) {
  using Type = LogField::Type;
  const RequestTrace::State& trace = request.trace;
  std::vector<LogField> fields = {{"id", std::to_string(request.id)},
                                  {"route", request.route, Type::kWord},
                                  {"model", request.model, Type::kText},
                                  {"status", std::string(request.status), Type::kWord},
                                  {"prompt_tokens", std::to_string(trace.prompt_tokens)},
                                  {"cached_tokens", std::to_string(trace.cached_tokens)},
                                  {"generated_tokens", std::to_string(request.generated_tokens)}};
  for (const auto& [name, time] : InMilliseconds(trace.timings))
    fields.push_back({name, Format("{:.1f}", time)});
  LogFields(LogLevel::kInfo, "request", fields);

  if (trace.timings.advice) Advise(request.model, *trace.timings.advice);
  if (const int64_t dropped = dropped_.exchange(0); dropped > 0)
    Log(LogLevel::kWarning, "{} requests are not in the log, because it is read too slowly", dropped);
}

void RequestLog::Advise(const std::string& model, const PagingAdvice& advice) {
  const Clock::time_point now = Clock::now();
  std::erase_if(quiet_until_, [now](const auto& entry) { return entry.second <= now; });
  if (quiet_until_.try_emplace(model, now + kAdviceInterval).second)
    Log(LogLevel::kInfo, "model {} is paging. {}", Quoted(model), advice.Text());
}

}  // namespace ballast
