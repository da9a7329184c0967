#pragma once

#include <cstdint>

#include "core/tasks/requests.h"
#include "core/tasks/span_requests.h"

namespace ballast {

// About how much text preparing a request reads, which tells how long that takes. A token id counts as a
// byte.
int64_t InputBytes(const GenerateRequest& request);
int64_t InputBytes(const EmbedRequest& request);
int64_t InputBytes(const SpanRequest& request);

// The part of that which its grammar is written from.
int64_t GrammarInputBytes(const GenerateRequest& request);

}  // namespace ballast
