#pragma once

#include <inference/inference.pb.h>

#include <map>
#include <memory>
#include <string>

#include "server/http/http_exchange.h"

namespace ballast {

// The protocol's messages, as the replies to HTTP requests.

// With all its fields. Protobuf's own JSON would leave some out, and put quotes around 64-bit numbers.
Json MessageAsJson(const google::protobuf::Message& message);
// For a message that has only a list, which may be long. Its items go between `before` and `after`.
void PostList(std::shared_ptr<const google::protobuf::Message> message, std::string_view before,
              std::string_view after, HttpExchange& exchange);

// Which outputs a request wants as bytes after the JSON.
class BinaryOutputs {
 public:
  explicit BinaryOutputs(const Field& body);

  bool Has(const std::string& output) const;

 private:
  bool unless_named_;
  std::map<std::string, bool> named_;
};

void PostInferReply(inference::ModelInferResponse reply, const BinaryOutputs& binary, HttpExchange& exchange);
// As Triton's generate extension gives it. The reply's one output is text.
std::string GenerateReplyText(const inference::ModelInferResponse& reply);

}  // namespace ballast
