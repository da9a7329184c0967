#include "server/grpc/grpc_server.h"

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/log.h"
#include "server/admission/frame_scanner.h"
#include "server/admission/front_door.h"
#include "server/grpc/call.h"
#include "server/grpc/status.h"

namespace ballast {
namespace {

constexpr auto kSweepInterval = std::chrono::milliseconds(250);

class Refusal final : public grpc::ServerGenericBidiReactor {
 public:
  explicit Refusal(const Error& error) {
    Finish(ToStatus(error));
    order_.Publish();
  }
  void OnDone() override {
    order_.AfterAll();
    delete this;
  }

 private:
  ReactionOrder order_;
};

// The last of that name, or nothing.
std::string_view HeaderOf(const grpc::GenericCallbackServerContext& context, std::string_view name) {
  const auto [first, end] = context.client_metadata().equal_range({name.data(), name.size()});
  if (first == end) return {};
  const grpc::string_ref text = std::prev(end)->second;
  return {text.data(), text.size()};
}

// Only an admin's calls, and checks that are answered at once, may take the last of the room.
Peers::Rank RankOf(const MethodTraits& traits) {
  if (traits.inference) return Peers::Rank::kInference;
  return traits.access == Access::kAdmin || traits.outlasts_drain ? Peers::Rank::kManagement
                                                                  : Peers::Rank::kQuery;
}

void BoundBuffers(int64_t max_queue, grpc::ServerBuilder& builder) {
  // A client may send this much of a message before it is admitted, and the window never grows by itself.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 * kKiB);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 16 * kKiB);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             static_cast<int>(std::min<int64_t>(max_queue + 128, 512)));
  // Calls apply the limit themselves, before reading, and while they inflate.
  builder.SetMaxReceiveMessageSize(-1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // Clients with keepalive are not sent away for it during a long request.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

}  // namespace

class GrpcServer::Service final : public grpc::CallbackGenericService {
 public:
  Service(const MethodTable& methods, const Guard& guard, Admission& admission, RequestStats& stats,
          std::function<void()> wake_engine, Clock::duration stall_timeout)
      : methods_(methods),
        guard_(guard),
        services_{admission, sizes_, stats, std::move(wake_engine)},
        door_(admission.peers, sizes_, [this](Descriptor end) { HandOver(std::move(end)); }) {
    grpc::ServerBuilder builder;
    BoundBuffers(admission.queue.capacity(), builder);
    builder.RegisterCallbackGenericService(this);
    builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), listener_);
    server_ = builder.BuildAndStart();
    if (!server_) Fail(ErrorCode::kInternal, "gRPC did not start");
    sweeper_ =
        std::jthread([this, stall_timeout](const std::stop_token& stop) { Sweep(stop, stall_timeout); });
  }

  ~Service() override {
    door_.Close();
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  FrontDoor& door() { return door_; }

  void Open(Descriptor listener) {
    guarded_ = true;
    door_.Open(std::move(listener), guard_);
  }

  void Drain() {
    std::unique_lock lock(mutex_);
    draining_ = true;
    ForEachCall(lock, [](Call& call) { call.Drain(); });
  }

  bool AwaitIdle(Clock::duration timeout) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, timeout, [this] { return calls_.empty(); });
  }

 private:
  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const std::optional<Ticket> ticket = ParseTicket(HeaderOf(*context, kTicketHeader));
    if (!ticket) return new Refusal({ErrorCode::kInternal, "the call has no ticket"});
    try {
      const std::shared_ptr<Call> call = Accept(*context, *ticket);
      call->Begin();
      return call.get();
    } catch (...) {
      sizes_.Release(*ticket);
      const Error error = CurrentError();
      if (const Method* method = methods_.Find(context->method());
          method != nullptr && method->traits.inference)
        services_.stats.LogRefusal(method->name, StatusName(error));
      return new Refusal(error);
    }
  }

  std::shared_ptr<Call> Accept(grpc::GenericCallbackServerContext& context, Ticket ticket) {
    const Method* method = methods_.Find(context.method());
    if (method == nullptr)
      Fail(ErrorCode::kUnimplemented, "Ballast has no method {}", Quoted(context.method()));
    // No page can make a browser speak gRPC, whatever its host, without also naming its origin.
    const Credentials credentials{.authorization = HeaderOf(context, "authorization"),
                                  .origin = HeaderOf(context, "origin"),
                                  .user = sizes_.UserOf(ticket.connection)};
    std::string owner = guarded_ ? guard_.Authorize(method->traits.access, credentials) : "";
    std::unique_ptr<Peers::Use> charge =
        services_.admission.peers.Begin(ticket.connection, Allowances::kCallBytes, RankOf(method->traits));
    if (!charge)
      Fail(ErrorCode::kUnavailable,
           "there are too many calls and connections for the budget; try again, or raise --memory");
    auto call = std::make_shared<Call>(services_, *method, context, ticket, std::move(owner),
                                       std::move(charge), [this](Call* done) {
                                         const std::scoped_lock lock(mutex_);
                                         calls_.erase(done);
                                         if (calls_.empty()) changed_.notify_all();
                                       });
    const std::scoped_lock lock(mutex_);
    if (draining_ && !method->traits.outlasts_drain) throw StoppingError();
    calls_[call.get()] = call;
    return call;
  }

  void HandOver(Descriptor end) {
    const absl::Status status = listener_->AcceptConnectedFd(end.get());
    if (!status.ok()) Fail(ErrorCode::kUnavailable, "gRPC refused a connection: {}", status.ToString());
    end.Release();
  }

  // Releases the lock.
  void ForEachCall(std::unique_lock<std::mutex>& lock, const std::function<void(Call&)>& visit) {
    const auto calls = calls_;
    lock.unlock();
    for (const auto& [key, call] : calls) visit(*call);
  }

  void Sweep(const std::stop_token& stop, Clock::duration stall_timeout) {
    std::condition_variable_any stopped;
    while (!stop.stop_requested()) {
      std::unique_lock lock(mutex_);
      stopped.wait_for(lock, stop, kSweepInterval, [] { return false; });
      ForEachCall(lock, [&](Call& call) { call.EndIfStalled(Clock::now(), stall_timeout); });
    }
  }

  const MethodTable& methods_;
  const Guard& guard_;
  std::atomic<bool> guarded_ = false;  // From when anyone outside the process can call.
  MessageSizes sizes_;
  CallServices services_;

  std::mutex mutex_;  // Guards these three. Nothing is called under it.
  std::condition_variable changed_;
  std::map<Call*, std::shared_ptr<Call>> calls_;
  bool draining_ = false;

  std::unique_ptr<grpc::experimental::PassiveListener> listener_;
  std::unique_ptr<grpc::Server> server_;
  FrontDoor door_;
  std::jthread sweeper_;
};

GrpcServer::GrpcServer(const MethodTable& methods, const Guard& guard, Admission& admission,
                       RequestStats& stats, std::function<void()> wake_engine, Clock::duration stall_timeout)
    : service_(std::make_unique<Service>(methods, guard, admission, stats, std::move(wake_engine),
                                         stall_timeout)) {}

GrpcServer::~GrpcServer() = default;

void GrpcServer::WarmUp(const std::string& path) {
  grpc::GenericStub stub(grpc::CreateInsecureChannelFromFd("ballastd", service_->door().Connect().Release()));
  grpc::ClientContext context;
  const grpc::Slice nothing;
  const grpc::ByteBuffer request(&nothing, 1);
  grpc::ByteBuffer reply;
  const auto outcome = std::make_shared<std::promise<grpc::Status>>();
  stub.UnaryCall(&context, path, {}, &request, &reply,
                 [outcome](grpc::Status status) { outcome->set_value(std::move(status)); });
  const grpc::Status status = outcome->get_future().get();
  if (!status.ok()) Fail(ErrorCode::kInternal, "the daemon cannot call itself: {}", status.error_message());
}

void GrpcServer::Open(Descriptor listener) { service_->Open(std::move(listener)); }
void GrpcServer::Drain() { service_->Drain(); }
bool GrpcServer::AwaitIdle(Clock::duration timeout) { return service_->AwaitIdle(timeout); }

}  // namespace ballast
