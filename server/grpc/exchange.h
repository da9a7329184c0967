#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "core/scheduler/caller.h"
#include "core/tasks/requests.h"
#include "server/admission/admission.h"
#include "server/grpc/admitted_request.h"

namespace ballast {

class Call;

// One request of a call, from when its size is known to its last reply. One thread uses it at a time: the
// transport's, and then the scheduler's.
class Exchange final : public AdmittedRequest {
 public:
  using ErrorReply = std::function<std::unique_ptr<google::protobuf::Message>(const Error&)>;

  Exchange(std::shared_ptr<Call> call, Admission& admission, const RequestStats::Source& source);

  // For the call.

  // Empties `wire`. Throws unless it is a valid message that can be parsed within the allowance.
  std::shared_ptr<google::protobuf::Message> Parse(grpc::ByteBuffer& wire, bool compressed,
                                                   const google::protobuf::Message& prototype);

  // For handlers.

  // Makes a failure a reply, so that the call goes on.
  void ReplyToErrors(ErrorReply reply) { error_reply_ = std::move(reply); }
  void Send(const google::protobuf::Message& reply);
  void SendAndFinish(const google::protobuf::Message& reply);

  // As Then(), to end with `reply`, which must last, if there is no error.
  std::shared_ptr<Caller> ThenSend(const google::protobuf::Message& reply);

  std::string_view owner() const override;
  bool Cancelled() const override;
  bool Backlogged() const override;

  void HoldReply(const std::shared_ptr<const Reservation>& charge) override { reply_charge_ = charge; }
  void Finish(std::optional<Error> error) override;

 private:
  std::shared_ptr<Call> call_;
  std::shared_ptr<const Reservation> reply_charge_;
  ErrorReply error_reply_;
};

using ExchangePtr = std::shared_ptr<Exchange>;

}  // namespace ballast
