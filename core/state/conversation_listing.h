#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <string>

namespace ballast {

struct ConversationName {
  std::string model;
  std::string id;
  std::string owner;  // A key or a local user; empty for the daemon's own user.
  auto operator<=>(const ConversationName&) const = default;
};

// Where a conversation's state is. From nowhere, it is recomputed.
enum class StatePlace : uint8_t { kNowhere, kInMemory, kOnDisk };

struct ConversationListing {
  ConversationName name;
  int64_t tokens = 0;
  StatePlace state = StatePlace::kNowhere;
  std::chrono::system_clock::time_point last_turn;
};

}  // namespace ballast
