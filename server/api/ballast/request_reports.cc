#include "server/api/ballast/request_reports.h"

#include <array>

#include "core/base/utf8.h"

namespace ballast {
namespace {

v1::RequestPhase PhaseOf(const RequestSummary& request) {
  if (!request.status.empty()) return v1::REQUEST_PHASE_FINISHED;
  if (!request.started) return v1::REQUEST_PHASE_QUEUED;
  if (request.trace.kind == RequestTrace::Kind::kTune) return v1::REQUEST_PHASE_TUNING;
  return request.trace.decoding() ? v1::REQUEST_PHASE_DECODE : v1::REQUEST_PHASE_PREFILL;
}

void FillRequest(const RequestSummary& request, v1::RequestReport& out) {
  constexpr std::array kKinds = {"", "generate", "embed", "program", "tune"};
  const RequestTrace::State& trace = request.trace;
  out.set_id(request.id);
  out.set_model(RepairUtf8(request.model));
  out.set_kind(kKinds[static_cast<size_t>(trace.kind)]);
  out.set_route(request.route);
  out.set_phase(PhaseOf(request));
  out.set_prompt_tokens(trace.prompt_tokens);
  out.set_prompt_tokens_done(trace.prompt_tokens_done);
  out.set_cached_tokens(trace.cached_tokens);
  out.set_generated_tokens(request.generated_tokens);
  out.set_step(trace.step);
  out.set_steps(trace.steps);
  *out.mutable_timings() = TimingsMessage(trace.timings);
  out.set_status(request.status);
}

}  // namespace

v1::Timings TimingsMessage(const Timings& timings) {
  const auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  v1::Timings out;
  out.set_total_seconds(seconds(timings.total));
  out.set_queued_seconds(seconds(timings.queued()));
  out.set_paging_seconds(seconds(timings.paging));
  out.set_prefill_seconds(seconds(timings.prefill));
  out.set_decode_seconds(seconds(timings.decode));
  if (timings.advice) {
    v1::PagingAdvice& advice = *out.mutable_paging_advice();
    advice.set_device(timings.advice->device);
    advice.set_budget_bytes(timings.advice->budget);
    advice.set_text(timings.advice->Text());
  }
  return out;
}

void AddRequestReports(const RequestStats& stats, v1::GetMemoryResponse& reply) {
  v1::ServingTotals& totals = *reply.mutable_serving();
  for (const auto& [name, model] : stats.Snapshot()) {
    for (const auto& [code, count] : model.by_code) totals.set_requests(totals.requests() + count);
    totals.set_generated_tokens(totals.generated_tokens() + model.generated_tokens);
    totals.set_prompt_tokens(totals.prompt_tokens() + model.prompt_tokens);
    totals.set_queued(totals.queued() + model.queued);
    totals.set_running(totals.running() + model.running);
  }
  const RequestStats::Listing listing = stats.List();
  for (const RequestSummary& request : listing.current) FillRequest(request, *reply.add_requests());
  for (const RequestSummary& request : listing.finished) FillRequest(request, *reply.add_finished_requests());
}

}  // namespace ballast
