#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "server/admission/message_sizes.h"
#include "server/grpc/method.h"
#include "server/grpc/reaction_order.h"

namespace ballast {

// What every call works with.
struct CallServices {
  Admission& admission;
  MessageSizes& sizes;
  RequestStats& stats;
  std::function<void()> wake_engine;
};

// One gRPC call of any shape. For each request it learns the size, waits for the memory, reads, and hands an
// Exchange to the method; replies queue here. Thread-safe, and no method blocks.
class Call final : public grpc::ServerGenericBidiReactor, public std::enable_shared_from_this<Call> {
 public:
  // `done` is called when gRPC has finished with it, and until then the creator keeps it alive.
  Call(const CallServices& services, const Method& method, grpc::GenericCallbackServerContext& context,
       Ticket ticket, std::string owner, std::unique_ptr<Peers::Use> charge, std::function<void(Call*)> done);

  void Begin() {
    order_.Publish();
    ReadNext();
  }
  // A stream takes no more requests, and ends once those it has are answered.
  void Drain();
  // Ends it if the client has been sending one request, or reading one reply, for longer than `limit`.
  void EndIfStalled(Clock::time_point now, Clock::duration limit);

  // For its exchanges.
  void Write(grpc::ByteBuffer reply, std::shared_ptr<const Reservation> charge);
  const std::string& owner() const { return owner_; }
  // An error ends the call.
  void EndExchange(std::optional<Error> error);
  // Nothing more will reach the client, for the reason that Cause() gives.
  bool ended() const { return ended_; }
  Error Cause() const;
  bool backlogged() const { return backlogged_; }

 private:
  struct Reply {
    std::shared_ptr<const Reservation> charge;
    grpc::ByteBuffer bytes;
    int64_t cost;
  };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  void ReadNext();
  void OnAnnounced(std::optional<Announcement> announcement);
  void OnAdmitted(const ExchangePtr& exchange, bool compressed);
  void Abort(Error cause);
  // Starts the next write, or finishes the call, if it is time. Needs the lock.
  void Advance();

  const CallServices& services_;
  const Method& method_;
  grpc::GenericCallbackServerContext& context_;
  const Ticket ticket_;
  const std::string owner_;
  const std::chrono::system_clock::time_point deadline_;
  std::unique_ptr<Peers::Use> charge_;
  std::function<void(Call*)> done_;
  grpc::ByteBuffer body_;
  ReactionOrder order_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> backlogged_ = false;

  mutable std::mutex mutex_;  // Guards what follows. No grant or exchange ends under it.
  bool fetching_ = false;     // A request is awaited, admitted or read.
  bool more_requests_ = true;
  ExchangePtr reading_;
  bool compressed_ = false;
  Clock::time_point read_start_;
  int exchanges_ = 0;
  std::list<Reply> replies_;
  int64_t backlog_ = 0;
  std::optional<Clock::time_point> write_start_;  // While the first of replies_ is being written.
  std::optional<Error> error_;
  bool finished_ = false;
};

}  // namespace ballast
