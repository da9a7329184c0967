#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/os/file.h"

namespace ballast {

enum class ServerPlace : uint8_t {
  kElsewhere,  // It is not on loopback, and has not been tried.
  kListening,
  kAbsent,
};

ServerPlace FindServer(const std::string& address);

// A ballastd that lasts as long as this object, and never longer than the thread that made it, however that
// ends. It has the settings of the environment, but free ports and a state folder of its own, so it is in no
// other daemon's way.
class OwnDaemon {
 public:
  // Returns once it listens. Call it before the program has other threads. Throws kFailedPrecondition, with
  // the daemon's own words, if it does not start.
  explicit OwnDaemon(std::vector<std::string> flags);

  const std::string& address() const { return address_; }

 private:
  struct Process {
    Process() = default;
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    pid_t id = 0;  // 0 once it has been waited for.
  };

  void Start(std::vector<std::string> command, const Path& log);
  void AwaitAddress(const Path& log);

  Descriptor lock_;  // Of its state folder.
  Process process_;
  std::string address_;
};

// The state folder that a daemon started here would have, and those that an OwnDaemon has had.
std::vector<Path> LocalStateFolders();

}  // namespace ballast
