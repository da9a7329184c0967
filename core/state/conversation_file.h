#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/os/file.h"
#include "core/state/conversation_listing.h"

namespace ballast {

// What a conversation's ids stood for, to tell whether a model still reads them so.
struct TokenMeaning {
  int64_t vocabulary = 0;  // Its size.
  std::string spellings;   // A digest of how it writes those tokens; empty if that is not known.
};

// A conversation's tokens, which are the truth: its state can always be recomputed from them.
// docs/conversations.md gives the format. Failures throw kFailedPrecondition and name the file.
struct ConversationFile {
  static constexpr std::string_view kExtension = ".tokens";

  static Path NameOf(const ConversationName& name);
  // The most that it takes on disk.
  static int64_t Footprint(int64_t tokens);
  // Reads all but the tokens.
  static ConversationFile Open(const Path& path);
  // Atomic, and durable when it returns.
  static void Write(const Path& path, const ConversationName& name, const TokenMeaning& meaning,
                    std::span<const int32_t> tokens);

  // `out` has `size` elements.
  void ReadTokens(std::span<int32_t> out) const;

  Path path;
  ConversationName name;
  TokenMeaning meaning;
  int64_t size = 0;
  int64_t header_bytes = 0;
  std::string checksum;
};

}  // namespace ballast
