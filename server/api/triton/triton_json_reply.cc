#include "server/api/triton/triton_json_reply.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "server/api/triton/triton_tensors.h"

namespace ballast {
namespace {

using google::protobuf::FieldDescriptor;

constexpr int64_t kNumbersAtOnce = 128;
constexpr int64_t kBytesAtOnce = 4 * kKiB;

// These two have a case for each type that the protocol's replies have there.

// NOLINTNEXTLINE(misc-no-recursion): no message contains itself.
Json ListAsJson(const google::protobuf::Message& message, const FieldDescriptor* field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  Json list = Json::array();
  for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      list.push_back(MessageAsJson(reflection.GetRepeatedMessage(message, field, i)));
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_STRING) {
      list.push_back(reflection.GetRepeatedString(message, field, i));
    } else {
      list.push_back(reflection.GetRepeatedInt64(message, field, i));
    }
  }
  return list;
}

// NOLINTNEXTLINE(misc-no-recursion)
Json FieldAsJson(const google::protobuf::Message& message, const FieldDescriptor* field) {
  if (field->is_repeated()) return ListAsJson(message, field);
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MessageAsJson(reflection.GetMessage(message, field));
    case FieldDescriptor::CPPTYPE_ENUM:
      return std::string(reflection.GetEnum(message, field)->name());
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.GetInt32(message, field);
    case FieldDescriptor::CPPTYPE_INT64:
      return reflection.GetInt64(message, field);
    case FieldDescriptor::CPPTYPE_UINT64:
      return reflection.GetUInt64(message, field);
    default:
      return reflection.GetString(message, field);
  }
}

Json IdentityOf(const inference::ModelInferResponse& reply) {
  Json object = {{"model_name", reply.model_name()}, {"model_version", reply.model_version()}};
  if (!reply.id().empty()) object["id"] = reply.id();
  return object;
}

// In order of their names, since a message's map has none.
std::map<std::string, Json> ReplyParameters(const inference::ModelInferResponse& reply) {
  std::map<std::string, Json> values;
  for (const auto& [name, parameter] : reply.parameters()) {
    values[name] = FieldAsJson(parameter, inference::InferParameter::descriptor()->FindFieldByNumber(
                                              parameter.parameter_choice_case()));
  }
  return values;
}

// The only element of an output of BYTES.
std::string_view OnlyText(std::string_view raw) { return raw.substr(sizeof(uint32_t)); }

// JSON has no form for what is not finite. Triton writes these, and its clients read them.
template <typename Float>
std::string FloatText(Float value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return Format("{}", value);
}

std::string NumberText(const char* raw, ElementType type) {
  if (type == ElementType::kBool) return *raw != 0 ? "true" : "false";
  if (type == ElementType::kF64) {
    double value = 0;
    std::memcpy(&value, raw, sizeof(value));
    return FloatText(value);
  }
  const std::optional<DType> narrow = DTypeOf(type);
  if (!narrow) return std::to_string(IntegerAt(raw, type));
  float value = 0;
  Widen(raw, *narrow, 1, &value);
  return FloatText(value);
}

// An inference's reply. Its tensors become text, or are copied, only as the client reads them.
class InferReply {
 public:
  InferReply(inference::ModelInferResponse reply, const BinaryOutputs& binary) : reply_(std::move(reply)) {
    Json object = IdentityOf(reply_);
    object["parameters"] = ReplyParameters(reply_);
    std::string text = WithOpenList(std::move(object), "outputs");
    for (int i = 0; i < reply_.outputs_size(); ++i) {
      const std::string_view raw = reply_.raw_output_contents(i);
      const std::optional<ElementType> type = ParseDatatype(reply_.outputs(i).datatype());
      Json output = MessageAsJson(reply_.outputs(i));
      if (i > 0) text += ',';
      if (binary.Has(reply_.outputs(i).name())) {
        output["parameters"] = {{"binary_data_size", raw.size()}};
        text += Dump(output);
        binary_.push_back(raw);
      } else if (type) {
        runs_.push_back({text + WithOpenList(std::move(output), "data"), raw, *type});
        text = "]}";
      } else {
        output["data"] = Json::array({OnlyText(raw)});
        text += Dump(output);
      }
    }
    end_ = text + "]}";
  }

  InferReply(const InferReply&) = delete;
  InferReply& operator=(const InferReply&) = delete;

  // The size of its JSON, if bytes follow that.
  std::optional<int64_t> JsonLength() const {
    if (binary_.empty()) return std::nullopt;
    int64_t length = std::ssize(end_);
    for (const Run& run : runs_)
      length += std::ssize(run.before) + std::max<int64_t>(run.count() * (WidthOf(run) + 1) - 1, 0);
    return length;
  }

  // This must outlast the text.
  void Write(ReplyText& text) const {
    for (const Run& run : runs_) {
      text.Add(run.before);
      text.AddList(CeilDiv(run.count(), kNumbersAtOnce),
                   [this, &run](int64_t index) { return NumbersFrom(run, index * kNumbersAtOnce); });
    }
    text.Add(end_);
    for (const std::string_view raw : binary_) {
      text.AddEach(CeilDiv(std::ssize(raw), kBytesAtOnce), [raw](int64_t index) {
        return std::string(raw.substr(index * kBytesAtOnce, kBytesAtOnce));
      });
    }
  }

 private:
  // An output's numbers, and the text since those of the one before.
  struct Run {
    int64_t count() const { return std::ssize(raw) / SizeOf(type); }

    std::string before;
    std::string_view raw;
    ElementType type;
  };

  // The object's text, as far as the start of a last member that is a list.
  static std::string WithOpenList(Json object, const char* name) {
    object[name] = Json::array();
    std::string text = Dump(object);
    text.resize(text.size() - std::string_view("]}").size());
    return text;
  }

  // When the JSON's size has to be sent first, numbers are padded to the longest that their type can have.
  int64_t WidthOf(const Run& run) const {
    if (binary_.empty()) return 0;
    return SizeOf(run.type) == sizeof(double) ? 24 : 15;
  }

  std::string NumbersFrom(const Run& run, int64_t first) const {
    const int64_t end = std::min(first + kNumbersAtOnce, run.count());
    const int64_t size = SizeOf(run.type);
    const int64_t width = WidthOf(run);
    std::string text;
    for (int64_t i = first; i < end; ++i) {
      const std::string number = NumberText(&run.raw[i * size], run.type);
      if (i > first) text += ',';
      text.append(std::max<int64_t>(width - std::ssize(number), 0), ' ').append(number);
    }
    return text;
  }

  const inference::ModelInferResponse reply_;
  std::vector<Run> runs_;
  std::string end_;
  std::vector<std::string_view> binary_;
};

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion)
Json MessageAsJson(const google::protobuf::Message& message) {
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    object[std::string(field->name())] = FieldAsJson(message, field);
  }
  return object;
}

void PostList(std::shared_ptr<const google::protobuf::Message> message, std::string_view before,
              std::string_view after, HttpExchange& exchange) {
  exchange.Post([message = std::move(message), before = std::string(before),
                 after = std::string(after)](ReplyText& text) {
    const FieldDescriptor* list = message->GetDescriptor()->field(0);
    text.Add(before);
    text.AddList(message->GetReflection()->FieldSize(*message, list), [&message, list](int index) {
      return Dump(MessageAsJson(message->GetReflection()->GetRepeatedMessage(*message, list, index)));
    });
    text.Add(after);
  });
}

BinaryOutputs::BinaryOutputs(const Field& body)
    : unless_named_(body["parameters"]["binary_data_output"].BoolOr(false)) {
  const Field outputs = body["outputs"];
  for (size_t i = 0; i < outputs.Size(); ++i) {
    if (const Field binary = outputs.At(i)["parameters"]["binary_data"]; binary.present())
      named_[outputs.At(i)["name"].String()] = binary.Bool();
  }
}

bool BinaryOutputs::Has(const std::string& output) const {
  const auto found = named_.find(output);
  return found == named_.end() ? unless_named_ : found->second;
}

void PostInferReply(inference::ModelInferResponse reply, const BinaryOutputs& binary,
                    HttpExchange& exchange) {
  const auto whole = std::make_shared<const InferReply>(std::move(reply), binary);
  if (const std::optional<int64_t> length = whole->JsonLength())
    exchange.SendAs("application/octet-stream", Format("Inference-Header-Content-Length: {}\r\n", *length));
  exchange.Post([whole](ReplyText& text) { whole->Write(text); });
}

std::string GenerateReplyText(const inference::ModelInferResponse& reply) {
  Json object = IdentityOf(reply);
  object["text_output"] = OnlyText(reply.raw_output_contents(0));
  for (const auto& [name, value] : ReplyParameters(reply)) object[name] = value;
  return Dump(object);
}

}  // namespace ballast
