#include "server/grpc/call.h"

#include <utility>

#include "server/grpc/home_daemon.h"
#include "server/grpc/status.h"

namespace ballast {
namespace {

constexpr int kMostExchanges = 32;  // Of one stream at a time; flow control holds back the rest.
constexpr int64_t kLargestBacklog = 8 * kKiB;
constexpr int64_t kReplyOverhead = 512;

}  // namespace

Call::Call(const CallServices& services, const Method& method, grpc::GenericCallbackServerContext& context,
           Ticket ticket, std::string owner, std::unique_ptr<Peers::Use> charge,
           std::function<void(Call*)> done)
    : services_(services),
      method_(method),
      context_(context),
      ticket_(ticket),
      owner_(std::move(owner)),
      deadline_(context.deadline()),
      charge_(std::move(charge)),
      done_(std::move(done)) {}

void Call::ReadNext() {
  {
    const std::scoped_lock lock(mutex_);
    if (fetching_ || !more_requests_ || ended_ || backlogged_ || exchanges_ >= kMostExchanges) return;
    fetching_ = true;
  }
  services_.sizes.Next(
      ticket_, [self = shared_from_this()](std::optional<Announcement> next) { self->OnAnnounced(next); });
}

void Call::OnAnnounced(std::optional<Announcement> announcement) {
  const MethodTraits& traits = method_.traits;
  {
    const std::scoped_lock lock(mutex_);
    if (!more_requests_ || ended_) return;
    more_requests_ = announcement && traits.client_streams;
    if (!announcement) {
      if (!traits.client_streams) error_ = Error(ErrorCode::kInvalidArgument, "the call carried no request");
      Advance();
      return;
    }
    ++exchanges_;
  }
  Admission& admission = services_.admission;
  const RequestStats::Source source{traits.inference || traits.tunes ? &services_.stats : nullptr,
                                    method_.name, traits.inference};
  const auto exchange = std::make_shared<Exchange>(shared_from_this(), admission, source);
  const int64_t limit = admission.max_request_bytes;
  const auto [size, compressed] = *announcement;
  try {
    if (size > limit) {
      Fail(ErrorCode::kResourceExhausted,
           "the request has {} bytes, and the limit is {}; send less, or raise --max-request-bytes", size,
           FormatBytes(limit));
    }
    // A stream's request is read even so, since the refusal must carry its id.
    if (!traits.client_streams) exchange->RequirePlace();
  } catch (const Error& error) {
    exchange->Finish(error);
    return;
  }
  if (size <= Admission::kTinyBody && !compressed && !traits.client_streams) {
    OnAdmitted(exchange, false);
    return;
  }
  admission.bodies.Take(
      Allowances::BytesForBody(compressed ? limit : size), this,
      [this, exchange, compressed](Allowance::Grant grant) {
        exchange->HoldBody(std::move(grant));
        OnAdmitted(exchange, compressed);
      },
      owner_);
}

void Call::OnAdmitted(const ExchangePtr& exchange, bool compressed) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  reading_ = exchange;
  compressed_ = compressed;
  read_start_ = Clock::now();
  StartRead(&body_);
}

void Call::OnReadDone(bool ok) {
  const ReactionOrder::Reaction reaction(order_);
  std::unique_lock lock(mutex_);
  const ExchangePtr exchange = std::move(reading_);
  const bool compressed = compressed_;
  lock.unlock();
  try {
    if (!ok || ended_) Fail(ErrorCode::kCancelled, "the request was cut short");
    auto request = exchange->Parse(body_, compressed, *method_.prototype);
    if (method_.traits.prepare != nullptr) method_.traits.prepare(*request, *exchange);
    RefuseAwayFromHome(context_, *request);
    method_.handle(std::move(request), exchange);
  } catch (...) {
    body_.Clear();
    exchange->Finish(CurrentError());
  }
  lock.lock();
  fetching_ = false;
  lock.unlock();
  ReadNext();
}

void Call::Write(grpc::ByteBuffer reply, std::shared_ptr<const Reservation> charge) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  const auto cost = static_cast<int64_t>(reply.Length()) + kReplyOverhead;
  replies_.push_back({.charge = std::move(charge), .cost = cost});
  replies_.back().bytes.Swap(&reply);
  backlog_ += cost;
  backlogged_ = backlog_ > kLargestBacklog;
  Advance();
}

void Call::OnWriteDone(bool ok) {
  const ReactionOrder::Reaction reaction(order_);
  bool relieved = false;
  {
    std::list<Reply> written;
    const std::scoped_lock lock(mutex_);
    written.splice(written.end(), replies_, replies_.begin());
    write_start_.reset();
    backlog_ -= written.front().cost;
    relieved = backlog_ <= kLargestBacklog && backlogged_.exchange(false);
    if (ok) Advance();
  }
  if (!ok) OnCancel();
  if (!relieved) return;
  services_.wake_engine();
  ReadNext();
}

void Call::EndExchange(std::optional<Error> error) {
  std::unique_lock lock(mutex_);
  --exchanges_;
  const bool abandons_others = error && exchanges_ > 0;
  if (error && !ended_) {
    error_ = std::move(error);
    ended_ = true;
  }
  Advance();
  lock.unlock();
  if (abandons_others) services_.wake_engine();
  ReadNext();
}

void Call::Advance() {
  if (finished_ || write_start_) return;
  if (!replies_.empty()) {
    write_start_ = Clock::now();
    StartWrite(&replies_.front().bytes);
  } else if (ended_ || (!more_requests_ && exchanges_ == 0)) {
    finished_ = ended_ = true;
    Finish(ToStatus(error_));
  }
}

void Call::Abort(Error cause) {
  {
    std::list<Reply> unsent;
    const std::scoped_lock lock(mutex_);
    if (!ended_.exchange(true)) error_ = std::move(cause);
    unsent.splice(unsent.end(), replies_, write_start_ ? std::next(replies_.begin()) : replies_.begin(),
                  replies_.end());
    Advance();
  }
  services_.wake_engine();
}

void Call::OnCancel() {
  const ReactionOrder::Reaction reaction(order_);
  // The client's timer runs slightly ahead of the deadline that it sent.
  const bool late = deadline_ <= std::chrono::system_clock::now() + std::chrono::milliseconds(20);
  Abort(late ? Error(ErrorCode::kDeadlineExceeded, "the deadline passed")
             : Error(ErrorCode::kCancelled, "the call was cancelled"));
}

Error Call::Cause() const {
  const std::scoped_lock lock(mutex_);
  return error_.value_or(Error(ErrorCode::kCancelled, "the call was cancelled"));
}

void Call::Drain() {
  const std::scoped_lock lock(mutex_);
  if (!method_.traits.client_streams || !std::exchange(more_requests_, false) || ended_) return;
  error_ = StoppingError();
  Advance();
}

void Call::EndIfStalled(Clock::time_point now, Clock::duration limit) {
  std::unique_lock lock(mutex_);
  if (finished_) return;
  if (write_start_ && now - *write_start_ > limit) {
    context_.TryCancel();  // No status can follow a write that is stuck.
  } else if (reading_ && now - read_start_ > limit) {
    lock.unlock();
    Abort({ErrorCode::kDeadlineExceeded, "the request took longer to arrive than --stall-timeout allows"});
  }
}

void Call::OnDone() {
  order_.AfterAll();
  {
    // The thread that called Finish() may still be inside it.
    const std::scoped_lock lock(mutex_);
  }
  const std::shared_ptr<Call> self = shared_from_this();
  services_.sizes.Release(ticket_);
  services_.admission.bodies.Withdraw(this);
  charge_ = {};
  done_(this);
}

}  // namespace ballast
