#pragma once

#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/ballast/services.h"

namespace ballast {

// Adds a method of ballast.v1 whose handler needs only the engine.
template <typename Request>
void AddEngineMethod(MethodTable& methods, Engine& engine, std::string_view name, MethodTraits traits,
                     void (*handle)(Engine&, Request&, const ExchangePtr&)) {
  methods.Add<Request>(kBallastService, name, traits,
                       [&engine, handle](const auto& request, const ExchangePtr& exchange) {
                         handle(engine, *request, exchange);
                       });
}

inline std::vector<std::string> Taken(google::protobuf::RepeatedPtrField<std::string>* strings) {
  return {std::make_move_iterator(strings->begin()), std::make_move_iterator(strings->end())};
}

// An optional field of a message.
template <typename T>
std::optional<T> If(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

inline double SecondsSince1970(std::chrono::system_clock::time_point time) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

}  // namespace ballast
