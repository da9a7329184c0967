#include "core/formats/loose_ggufs.h"

#include <sys/stat.h>

#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "core/formats/gguf_folder.h"
#include "core/formats/gguf_names.h"

namespace ballast {
namespace {

// A file system's clock may tick this slowly, and a second change within one tick leaves no trace.
constexpr time_t kLongestTickSeconds = 2;

struct RootReading {
  std::tuple<dev_t, ino_t, time_t, time_t, int64_t> stamp;
  std::map<std::string, Path> by_stem;
};

class RootReadings {
 public:
  std::shared_ptr<const RootReading> Of(const Path& root) {
    struct stat status{};
    const bool settled =
        stat(root.c_str(), &status) == 0 && std::time(nullptr) > status.st_mtim.tv_sec + kLongestTickSeconds;
    RootReading reading{.stamp = {status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_ctim.tv_sec,
                                  status.st_ctim.tv_nsec}};
    std::unique_lock lock(mutex_);
    if (const auto last = last_.find(root); last != last_.end() && last->second->stamp == reading.stamp)
      return last->second;
    lock.unlock();

    for (const Path& file : FindLooseGgufs(root)) reading.by_stem.try_emplace(GgufStem(file), file);
    auto shared = std::make_shared<const RootReading>(std::move(reading));
    lock.lock();
    if (settled) last_[root] = shared;
    return shared;
  }

 private:
  std::mutex mutex_;
  std::map<Path, std::shared_ptr<const RootReading>> last_;
};

}  // namespace

std::optional<Path> FindLooseGguf(const Path& root, const std::string& stem) {
  static RootReadings readings;
  const std::shared_ptr<const RootReading> reading = readings.Of(root);
  const auto found = reading->by_stem.find(stem);
  return found == reading->by_stem.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace ballast
