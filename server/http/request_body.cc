#include "server/http/request_body.h"

#include <algorithm>

#include "server/admission/message_cost.h"
#include "server/http/request_parser.h"

namespace ballast {
namespace {

// So little delays nobody, and need not wait its turn.
constexpr int64_t kTriflingBytes = 64 * kKiB;
// It is parsed in a few milliseconds.
constexpr size_t kLargestSmallBody = 128 * kKiB;

}  // namespace

BodyForm BodyForm::Of(const RequestHead& head, const HttpRoute& route) {
  BodyForm form{.length = head.length, .compressed = !head.encoding.empty()};
  if (head.is_form || (form.compressed && !route.takes_tensors))
    FailArgument("the body must be plain JSON, neither a form nor compressed");
  if (form.compressed && head.encoding != "gzip" && head.encoding != "deflate")
    FailArgument("the body's Content-Encoding is {}, but it must be gzip or deflate", Quoted(head.encoding));
  if (head.length == 0 && route.inference) FailArgument("the body is empty, and must be JSON");
  if (head.json_length.empty() || !route.takes_tensors) return form;
  const int64_t json_length = ParseInteger(head.json_length).value_or(0);
  if (json_length < 1) {
    FailArgument(
        "Inference-Header-Content-Length is {}, but it must be the size of the JSON that begins the body",
        Quoted(head.json_length));
  }
  form.json_length = json_length;
  return form;
}

RequestBody::RequestBody(const HttpPort& port, BodyForm form, HttpRoute route, HttpExchangePtr exchange,
                         std::function<void()> wake_connection)
    : admission_(port.admission),
      limit_(admission_.max_request_bytes),
      form_(form),
      route_(std::move(route)),
      exchange_(std::move(exchange)),
      wake_connection_(std::move(wake_connection)),
      small_bodies_(port.small_bodies),
      large_bodies_(port.large_bodies) {
  if (form_.length > limit_) RefuseSize();
}

void RequestBody::RefuseSize() const {
  Fail(ErrorCode::kResourceExhausted, "the request is larger than the limit of {}; raise --max-request-bytes",
       FormatBytes(limit_));
}

void RequestBody::CheckSize(int64_t wire_bytes) const {
  if (std::ssize(text_) > limit_ || wire_bytes > 2 * (limit_ + RequestParser::kLongestHead)) RefuseSize();
}

bool RequestBody::Acquire(int64_t bytes, int64_t kept, std::function<void()> resume) {
  Allowance& bodies = admission_.bodies;
  wanted_ = bytes;
  const int64_t held = memory_->amount();
  if (held >= bytes) return true;
  if (held > 0 || bytes <= kTriflingBytes) {
    if (std::optional<Allowance::Grant> more = bodies.TryTake(bytes - held)) {
      memory_->Add(std::move(*more));
      return true;
    }
  }
  memory_->ShrinkTo(kept);
  const auto granted = [self = shared_from_this(), resume = std::move(resume)](Allowance::Grant grant) {
    self->memory_->Add(std::move(grant));
    self->waiting_ = false;
    resume();
  };
  waiting_ = true;
  if (const int64_t left = memory_->amount(); left > 0) {
    bodies.TakeMore(left, bytes - left, exchange_.get(), granted);
  } else {
    bodies.Take(bytes, exchange_.get(), granted, exchange_->owner());
  }
  // A connection that has just closed may have withdrawn it too early.
  if (exchange_->Cancelled()) bodies.Withdraw(exchange_.get());
  return false;
}

void RequestBody::RequireAcquired() const {
  if (memory_->amount() < wanted_)
    Fail(ErrorCode::kUnavailable, "parsing the request needs {}, which others hold now; try again",
         FormatBytes(wanted_));
}

bool RequestBody::HasRoom(size_t bytes) {
  if (waiting_) return false;
  RequireAcquired();
  const int64_t held = memory_->amount();
  int64_t needed = held;
  if (form_.length) {
    room_ = *form_.length;
    needed = Allowances::BytesForBody(*form_.length);
  } else if (text_.size() + bytes > room_) {
    // Twice the text covers it while it moves. If too many bodies are growing for that, this one waits for
    // all that it could need, so that they never wait for each other.
    room_ = 2 * (text_.size() + bytes);
    needed = static_cast<int64_t>(room_);
    if (std::optional<Allowance::Grant> share = admission_.growing.TryTake(needed - held)) {
      growing_.Add(std::move(*share));
    } else {
      room_ = limit_ + 2 * HttpPort::kSliceBytes + RequestParser::kLongestHead;
      needed = std::max(Allowances::BytesForBody(limit_), static_cast<int64_t>(room_));
    }
  }
  if (!Acquire(needed, held, wake_connection_)) return false;
  text_.reserve(room_);
  return true;
}

void RequestBody::Translate() {
  large_ = text_.size() > kLargestSmallBody || form_.compressed;
  Schedule(form_.compressed ? &RequestBody::MeasureCompressed : &RequestBody::Measure);
}

void RequestBody::Schedule(Stage stage) {
  const std::shared_ptr<Worker> worker = (large_ ? large_bodies_ : small_bodies_).lock();
  if (!worker) return;  // The port has closed, so nobody is waiting.
  worker->Run([self = shared_from_this(), stage] {
    try {
      if (self->exchange_->Cancelled()) throw CancelledError();
      self->RequireAcquired();
      std::invoke(stage, *self);
    } catch (...) {
      self->exchange_->Finish(CurrentError());
    }
  });
}

void RequestBody::Proceed(Stage stage, int64_t bytes, int64_t kept, std::string_view because) {
  if (const int64_t capacity = admission_.bodies.capacity(); bytes > capacity) {
    Fail(ErrorCode::kResourceExhausted,
         "the request {} that parsing it needs {}, and the limit is {}; send less, or raise "
         "--max-request-bytes",
         because, FormatBytes(bytes), FormatBytes(capacity));
  }
  if (Acquire(bytes, kept, [this, stage] { Schedule(stage); })) std::invoke(stage, *this);
}

int64_t RequestBody::TextBytes() const {
  // The pages of a large text that have not been written are not in memory.
  return text_.size() > kLargestSmallBody ? std::ssize(text_) + 4 * kKiB
                                          : static_cast<int64_t>(text_.capacity());
}

void RequestBody::MeasureCompressed() {
  const std::optional<int64_t> size = InflatedSize(text_, limit_);
  if (!size) RefuseSize();
  unpacked_size_ = *size;
  Proceed(&RequestBody::Unpack, std::max(Allowances::BytesForBody(*size), TextBytes() + *size), TextBytes(),
          "unpacks to so much");
}

void RequestBody::Unpack() {
  Inflate(text_, unpacked_size_).swap(text_);
  Measure();
}

void RequestBody::Measure() {
  if (text_.empty() && !route_.inference) text_ = "{}";
  const int64_t size = std::ssize(text_);
  if (form_.json_length > text_.size())
    FailArgument("Inference-Header-Content-Length is {}, but the body has only {} bytes", *form_.json_length,
                 size);
  cost_ = MeasureJson(json());
  if (route_.takes_tensors) {
    // Tensors pass through a message on their way to the engine, as they do over gRPC.
    cost_.parsing += 2 * (size - std::ssize(json()));
    cost_.kept += Allowances::BytesForBody(size) - std::ssize(json());
  }
  Proceed(&RequestBody::Parse, std::max({cost_.parsing, cost_.kept, Allowances::BytesForBody(size)}),
          TextBytes(), "has such long strings or so many values");
}

void RequestBody::Parse() {
  memory_->ShrinkTo(wanted_);
  growing_.ShrinkTo(0);
  exchange_->KeepBody(memory_, cost_);
  {
    const Json document = ParseJsonBody(json());
    if (json().size() == text_.size()) std::string().swap(text_);
    route_.post(Field(document), std::string_view(text_).substr(json().size()), exchange_);
  }
  std::string().swap(text_);
  sequel_ = exchange_->TakeSequel();
  memory_->ShrinkTo(std::max(cost_.kept, sequel_.bytes));
  if (sequel_.run) Proceed(&RequestBody::RunSequel, sequel_.bytes, cost_.kept, sequel_.because);
}

void RequestBody::RunSequel() { sequel_.run(); }

}  // namespace ballast
