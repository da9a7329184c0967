#include "core/chat/call_id.h"

#include <random>
#include <string_view>

namespace ballast {

std::string CallIdFrom(const Digest& digest) {
  constexpr std::string_view kSigns = "abcdefghijklmnopqrstuvwxyz0123456789";
  std::string id;
  for (uint64_t rest = digest.low; id.size() < 9; rest /= kSigns.size()) id += kSigns[rest % kSigns.size()];
  return id;
}

CallIds::CallIds() {
  std::random_device random;
  seed_ = seed_.WithNumbers(random(), random());
}

}  // namespace ballast
