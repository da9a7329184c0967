#pragma once

#include <google/protobuf/message.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/admission/keys.h"
#include "server/grpc/exchange.h"

namespace ballast {

struct MethodTraits {
  Access access = Access::kAdmin;
  bool inference = false;       // It takes a place in the queue, and is counted in the metrics.
  bool tunes = false;           // It is shown and logged as an inference request is.
  bool client_streams = false;  // Else the call takes one request.
  bool outlasts_drain = false;  // It is still answered while the daemon is stopping.
  // Sees each request before anything can refuse it, to say how its errors are sent.
  void (*prepare)(const google::protobuf::Message& request, Exchange& exchange) = nullptr;
};

// What most methods are.
inline constexpr MethodTraits kHealthCheck = {.access = Access::kOpen, .outlasts_drain = true};
inline constexpr MethodTraits kInference = {.access = Access::kInference, .inference = true};
inline constexpr MethodTraits kQuery = {.access = Access::kInference};

struct Method {
  std::string name;
  MethodTraits traits;
  const google::protobuf::Message* prototype = nullptr;
  // Runs on a transport thread, and must not block. It throws, or sees that the exchange gets finished.
  std::function<void(std::shared_ptr<google::protobuf::Message>, const ExchangePtr&)> handle;
};

// The methods that the server answers, by path: /package.Service/Method.
class MethodTable {
 public:
  // `handle` takes a std::shared_ptr<Request> and an ExchangePtr.
  template <typename Request, typename Handler>
  void Add(std::string_view service, std::string_view name, MethodTraits traits, Handler handle) {
    if (std::ranges::count(services_, service) == 0) services_.emplace_back(service);
    methods_[Format("/{}/{}", service, name)] = {
        std::string(name), traits, &Request::default_instance(),
        [handle = std::move(handle)](std::shared_ptr<google::protobuf::Message> request,
                                     const ExchangePtr& exchange) {
          handle(std::static_pointer_cast<Request>(std::move(request)), exchange);
        }};
  }

  // A second path to a method. Its service is not listed.
  void AddAlias(const std::string& alias, const std::string& path) { methods_[alias] = methods_.at(path); }

  // In the order that they were added.
  const std::vector<std::string>& services() const { return services_; }
  const Method* Find(std::string_view path) const {
    const auto found = methods_.find(path);
    return found == methods_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, Method, std::less<>> methods_;
  std::vector<std::string> services_;
};

}  // namespace ballast
