#include "client/hub/outline.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "client/hub/pull.h"
#include "client/hub/retries.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/model_files.h"
#include "core/formats/model_folder.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

constexpr int64_t kLongestText = 100'000'000;  // The limit on a safetensors header.

std::string FetchStart(HttpRequest request, int64_t bytes) {
  struct Enough {};
  std::string content;
  request.end = bytes;
  try {
    CheckResponse(request, FetchWithRetries(request, [&](int64_t /*status*/, std::string_view data) {
                    content += data;
                    if (std::ssize(content) > bytes) throw Enough();  // The server ignores ranges.
                  }));
  } catch (const Enough&) {
    content.resize(bytes);
  }
  return content;
}

std::string FetchHeader(const RemoteFile& file) {
  std::string start = FetchStart(file.request, std::min(file.size, 64 * kKiB));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), sizeof(length)));
  if (length > kLongestText || length + sizeof(length) <= start.size()) return start;
  return FetchStart(file.request, static_cast<int64_t>(length + sizeof(length)));
}

}  // namespace

// It is in shared memory, which can be written even in a container whose files are read-only.
Outline::TemporaryFolder::TemporaryFolder() {
  std::string name = "/dev/shm/ballast-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) FailFile("cannot create {}: {}", name, SystemMessage(errno));
  path = name;
}

Outline::TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

Outline::Outline(const Hub& hub, const std::string& repository, const std::string& revision) {
  CheckModelName(repository);
  const Revision found = hub.Resolve(repository, revision);
  const auto fetch = [&](const std::string& name) {
    const RemoteFile file = hub.Describe(repository, found.commit, name);
    const Path path = folder() / name;
    std::filesystem::create_directories(path.parent_path());
    const bool unread = file.size == 0 || name == kTokenizerFile;
    WriteFileAtomically(path, unread ? ""
                              : name.ends_with(".safetensors")
                                  ? FetchHeader(file)
                                  : FetchStart(file.request, std::min(file.size, kLongestText)));
    std::filesystem::resize_file(path, file.size);
  };
  ForEachServedFile(repository, found, folder(), fetch);
}

}  // namespace ballast
