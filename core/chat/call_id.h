#pragma once

#include <cstdint>
#include <string>

#include "core/base/digest.h"

namespace ballast {

// Nine letters and digits, which is the only form that Mistral's templates take.
std::string CallIdFrom(const Digest& digest);

// The ids of one reply's calls. They are random, but the same each time that one is asked for.
class CallIds {
 public:
  CallIds();

  std::string Of(int64_t index) const { return CallIdFrom(seed_.WithNumbers(index)); }

 private:
  Digest seed_;
};

}  // namespace ballast
