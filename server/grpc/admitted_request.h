#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "core/scheduler/caller.h"
#include "core/tasks/requests.h"
#include "server/admission/admission.h"
#include "server/stats/request_stats.h"

namespace ballast {

// What a request holds on either transport: its place in the queue, its body's allowance, and its record in
// the metrics. One thread uses it at a time: the transport's, and then the scheduler's.
class AdmittedRequest : public Caller, public std::enable_shared_from_this<AdmittedRequest> {
 public:
  // An inference request takes its place in the queue here, if there is one for that `owner`.
  AdmittedRequest(Admission& admission, const RequestStats::Source& source, std::string_view owner);

  // Throws kUnavailable if the queue was full.
  void RequirePlace() const;
  void HoldBody(Allowance::Grant grant) { body_ = std::move(grant); }
  // Raises the body's allowance to `bytes`, or throws. `because` says why it takes so much.
  void Cover(int64_t bytes, std::string_view because);

  // An inference handler calls this first. Throws kUnavailable if the queue has no place for it.
  void Enqueue(std::string_view model);
  void CountTokens(const GeneratedPiece& piece);
  // A request is one row unless this says otherwise.
  void CountRows(int64_t rows);
  // So far.
  Timings timings() const { return trace().Read().timings; }

  // The caller for an engine request that comes before this one's end. `next` takes its outcome, and then
  // has a handler's duty.
  std::shared_ptr<Caller> Then(std::function<void(const std::optional<Error>&)> next);

  void Started() override;

 protected:
  // Records the outcome, and lets go of all that it holds.
  void Release(const std::optional<Error>& error);

  Admission& admission_;
  Allowance::Grant body_;

 private:
  std::optional<RequestQueue::Place> place_;
  std::optional<RequestStats::Record> record_;
  Allowance::Grant parsing_;  // Beyond what its size suggested.
};

}  // namespace ballast
