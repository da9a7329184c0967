#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/replaceable.h"
#include "core/os/file.h"

namespace ballast {

// What a route asks of its caller, and what a key gives. Each includes those before it.
enum class Access : uint8_t { kOpen, kInference, kAdmin };

// The bearer keys that the daemon takes. It keeps only their digests. Thread-safe once they are added.
class Keys {
 public:
  // One key on each line; blank lines and those that start with # are skipped. Errors name the line, never
  // the key.
  void AddFile(const Path& path, Access access);
  // Reads the files again. If one cannot be read it throws, and changes nothing.
  void Reload();
  bool empty() const { return files_.empty(); }

  // Returns the owner of what the call makes: a name for its key that does not reveal it, or nothing if the
  // daemon has no keys. `authorization` is that header's value. Throws kUnauthenticated or kPermissionDenied.
  std::string Authorize(std::string_view authorization, Access needed) const;

 private:
  using Hash = std::array<uint8_t, 32>;
  struct Key {
    Hash hash;
    Access access;
  };

  static Hash HashOf(std::string_view key);

  std::vector<std::pair<Path, Access>> files_;
  Replaceable<const std::vector<Key>> keys_;
};

// Whether a host, with any port, is localhost or an address of loopback. It looks no name up.
bool NamesLoopback(std::string_view authority);

// Throws kPermissionDenied for a request that a web page has made a browser send: one with an Origin from
// elsewhere, or with a Host that is no name of loopback, as after DNS rebinding. Either may be empty.
void RefuseWebPages(std::string_view host, std::string_view origin);

}  // namespace ballast
