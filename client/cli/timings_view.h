#pragma once

#include <ballast/v1/ballast.pb.h>

#include <iostream>
#include <string>

#include "client/cli/commands.h"
#include "core/base/format.h"

namespace ballast {

// As in "12 ms" or "3.4 s".
std::string FormatSeconds(double seconds);

// A line, and another if there is advice on paging.
std::string DescribeTimings(const v1::Timings& timings);

// Under --verbose, says on standard error what an inference request took.
template <typename Reply>
void PrintTimings(const GlobalOptions& global, const Reply& reply) {
  // A reply that was interrupted has none.
  if (!global.verbose || !reply.has_timings()) return;
  std::string tokens;
  if constexpr (requires { reply.prompt_tokens(); }) tokens = Format("{} prompt", reply.prompt_tokens());
  if constexpr (requires { reply.cached_tokens(); }) tokens += Format(" ({} cached)", reply.cached_tokens());
  if constexpr (requires { reply.generated_tokens(); })
    tokens += Format(", {} generated", reply.generated_tokens());
  std::cout.flush();
  if (!tokens.empty()) std::cerr << "tokens: " << tokens << '\n';
  std::cerr << DescribeTimings(reply.timings());
}

}  // namespace ballast
