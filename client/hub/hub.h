#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/hub/http_client.h"
#include "core/os/file.h"

namespace ballast {

struct Revision {
  bool Has(std::string_view file) const;
  // Each in safetensors, with its configuration.
  bool HasCheckpoint() const;
  bool HasAdapter() const;

  std::string commit;
  std::vector<std::string> files;
};

struct RemoteFile {
  HttpRequest request;
  std::string hash;  // SHA-256 for a large file, else its Git blob id.
  int64_t size = 0;
};

// A Hugging Face hub, as the standard variables describe it. Failures throw kNotFound, kFailedPrecondition
// (refused or malformed) or kUnavailable.
struct Hub {
  static Hub FromEnvironment();

  Revision Resolve(const std::string& repository, const std::string& revision) const;
  RemoteFile Describe(const std::string& repository, const std::string& commit,
                      const std::string& file) const;

  std::string endpoint;
  std::optional<std::string> token;
  Path cache;
  bool offline = false;
};

// Throws, as Hub does, unless the response is a success.
void CheckResponse(const HttpRequest& request, const HttpResponse& response);

}  // namespace ballast
