#pragma once

#include <memory>
#include <memory_resource>
#include <optional>
#include <string_view>

#include "core/text/pattern.h"

struct re_pattern_buffer;

namespace ballast {

// A regular expression, compiled as the tokenizers library compiles it. Thread-safe.
class OnigurumaRegex {
 public:
  // Throws kFailedPrecondition with Oniguruma's reason.
  explicit OnigurumaRegex(std::string_view source);

  // As Pattern::Find().
  std::optional<Pattern::Match> Find(std::string_view text, size_t from,
                                     std::pmr::memory_resource* heap) const;

 private:
  std::unique_ptr<re_pattern_buffer, void (*)(re_pattern_buffer*)> regex_;
};

}  // namespace ballast
