#include "server/grpc/exchange.h"

#include <algorithm>
#include <limits>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "server/admission/message_cost.h"
#include "server/grpc/call.h"
#include "server/grpc/status.h"

namespace ballast {
namespace {

std::string Flatten(grpc::ByteBuffer& wire) {
  std::string flat;
  flat.reserve(wire.Length());
  std::vector<grpc::Slice> slices;
  if (!wire.Dump(&slices).ok()) FailArgument("the request has no body");
  wire.Clear();
  for (grpc::Slice& slice : slices) {
    flat.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    slice = {};
  }
  return flat;
}

}  // namespace

Exchange::Exchange(std::shared_ptr<Call> call, Admission& admission, const RequestStats::Source& source)
    : AdmittedRequest(admission, source, call->owner()), call_(std::move(call)) {}

std::shared_ptr<google::protobuf::Message> Exchange::Parse(grpc::ByteBuffer& wire, bool compressed,
                                                           const google::protobuf::Message& prototype) {
  std::string flat = Flatten(wire);
  if (compressed) {
    const std::optional<int64_t> size = InflatedSize(flat, admission_.max_request_bytes);
    if (!size) {
      Fail(ErrorCode::kResourceExhausted,
           "the request unpacks to more than the limit of {}; raise --max-request-bytes",
           FormatBytes(admission_.max_request_bytes));
    }
    Inflate(flat, *size).swap(flat);
    body_.ShrinkTo(Allowances::BytesForBody(std::ssize(flat)));
  }
  const int64_t parsed = ParsedBytes(flat, *prototype.GetDescriptor());
  if (std::ssize(flat) > Admission::kTinyBody)
    Cover(parsed + std::max(parsed, std::ssize(flat)), "has so many fields");
  std::shared_ptr<google::protobuf::Message> message(prototype.New());
  if (!message->ParseFromString(flat)) {
    FailArgument("the request is not a valid {}; its strings must be UTF-8",
                 std::string_view(prototype.GetTypeName()));
  }
  return message;
}

void Exchange::Send(const google::protobuf::Message& reply) {
  const size_t size = reply.ByteSizeLong();
  if (std::cmp_greater(size, std::numeric_limits<int32_t>::max())) {
    Fail(ErrorCode::kResourceExhausted, "the reply is past Protobuf's limit of 2 GiB; ask for less at once");
  }
  const grpc::Slice bytes(size);
  std::ignore = reply.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(bytes.begin()));
  call_->Write(grpc::ByteBuffer(&bytes, 1), reply_charge_);
}

void Exchange::SendAndFinish(const google::protobuf::Message& reply) {
  Send(reply);
  Finish(std::nullopt);
}

std::shared_ptr<Caller> Exchange::ThenSend(const google::protobuf::Message& reply) {
  return Then([this, &reply](const std::optional<Error>& error) {
    if (!error) Send(reply);
    Finish(error);
  });
}

std::string_view Exchange::owner() const { return call_->owner(); }

bool Exchange::Cancelled() const { return call_->ended(); }
bool Exchange::Backlogged() const { return call_->backlogged(); }

void Exchange::Finish(std::optional<Error> error) {
  if (error && error->code() == ErrorCode::kCancelled) error = call_->Cause();
  Release(error);
  reply_charge_ = nullptr;
  if (error && error_reply_) {
    Send(*error_reply_(*error));
    error.reset();
  }
  call_->EndExchange(std::move(error));
}

}  // namespace ballast
