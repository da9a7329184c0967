#include "core/base/digest.h"

#include <xxhash.h>

#include <array>
#include <new>

#include "core/base/format.h"

namespace ballast {

Digest Digest::With(std::string_view bytes) const {
  const XXH128_hash_t own = XXH3_128bits(bytes.data(), bytes.size());
  const std::array<uint64_t, 4> both = {high, low, own.high64, own.low64};
  const XXH128_hash_t joined = XXH3_128bits(both.data(), sizeof(both));
  return {joined.high64, joined.low64};
}

std::string Digest::Hex() const { return Format("{:016x}{:016x}", high, low); }

RunningDigest::RunningDigest()
    : state_(XXH3_createState(), [](void* state) { XXH3_freeState(static_cast<XXH3_state_t*>(state)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void RunningDigest::Add(std::string_view bytes) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

Digest RunningDigest::Finish() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(static_cast<XXH3_state_t*>(state_.get()));
  return {hash.high64, hash.low64};
}

}  // namespace ballast
