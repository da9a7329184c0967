#pragma once

#include <string>

#include "client/hub/hub.h"

namespace ballast {

// A hub model as a temporary folder with its configuration and, for its weights, sparse files that have only
// their headers.
class Outline {
 public:
  Outline(const Hub& hub, const std::string& repository, const std::string& revision);

  const Path& folder() const { return folder_.path; }

 private:
  struct TemporaryFolder {
    TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;
    ~TemporaryFolder();

    Path path;
  };

  TemporaryFolder folder_;
};

}  // namespace ballast
