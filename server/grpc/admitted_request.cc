#include "server/grpc/admitted_request.h"

#include <utility>

#include "server/grpc/status.h"

namespace ballast {
namespace {

class Preliminary final : public Caller {
 public:
  Preliminary(std::shared_ptr<Caller> exchange, std::function<void(const std::optional<Error>&)> next)
      : exchange_(std::move(exchange)), next_(std::move(next)) {}

  std::string_view owner() const override { return exchange_->owner(); }
  bool Cancelled() const override { return exchange_->Cancelled(); }

  void Finish(std::optional<Error> error) override {
    try {
      std::exchange(next_, nullptr)(error);
    } catch (...) {
      exchange_->Finish(CurrentError());
    }
  }

 private:
  std::shared_ptr<Caller> exchange_;
  std::function<void(const std::optional<Error>&)> next_;
};

}  // namespace

AdmittedRequest::AdmittedRequest(Admission& admission, const RequestStats::Source& source,
                                 std::string_view owner)
    : admission_(admission) {
  if (source.stats == nullptr) return;
  if (source.inference) place_.emplace(admission.queue, owner);
  record_.emplace(source, Caller::trace());
}

void AdmittedRequest::RequirePlace() const {
  if (place_) place_->Require();
}

void AdmittedRequest::Cover(int64_t bytes, std::string_view because) {
  if (bytes <= body_.amount() + parsing_.amount()) return;
  if (bytes > admission_.bodies.capacity()) {
    Fail(ErrorCode::kResourceExhausted,
         "the request {} that parsing it needs {}, and the limit is {}; send less, or raise "
         "--max-request-bytes",
         because, FormatBytes(bytes), FormatBytes(admission_.bodies.capacity()));
  }
  // To wait for more while holding some could deadlock.
  std::optional<Allowance::Grant> more = admission_.bodies.TryTake(bytes - body_.amount());
  if (!more)
    Fail(ErrorCode::kUnavailable, "parsing the request needs {}, which others hold now; try again",
         FormatBytes(bytes));
  parsing_ = std::move(*more);
}

void AdmittedRequest::Enqueue(std::string_view model) {
  if (record_) record_->SetModel(model);
  if (place_) place_->SetModel(model);
  RequirePlace();
}

void AdmittedRequest::CountTokens(const GeneratedPiece& piece) {
  if (record_) record_->AddTokens(std::ssize(piece.ids), piece.first_token_time);
}

void AdmittedRequest::CountRows(int64_t rows) {
  if (record_) record_->SetRows(rows);
}

std::shared_ptr<Caller> AdmittedRequest::Then(std::function<void(const std::optional<Error>&)> next) {
  return std::make_shared<Preliminary>(shared_from_this(), std::move(next));
}

void AdmittedRequest::Started() {
  if (record_) record_->Start();
  place_.reset();
}

void AdmittedRequest::Release(const std::optional<Error>& error) {
  if (record_) record_->Finish(StatusName(error));
  place_.reset();
  body_ = {};
  parsing_ = {};
}

}  // namespace ballast
