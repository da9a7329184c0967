#include "client/hub/outline.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "client/hub/hub_gguf.h"
#include "client/hub/pull.h"
#include "client/hub/retries.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/gguf_file.h"
#include "core/formats/model_files.h"
#include "core/formats/safetensors.h"
#include "core/os/draft_file.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

constexpr int64_t kLongestText = 100'000'000;  // The limit on a safetensors header.

std::string FetchRange(HttpRequest request, int64_t from, int64_t end) {
  constexpr int64_t kPartialContent = 206;
  struct Enough {};
  std::string content;
  int64_t passed = 0;
  request.from = from;
  request.end = end;
  try {
    CheckResponse(request, FetchWithRetries(request, [&](int64_t status, std::string_view data) {
                    // A server that ignores ranges sends the whole file.
                    const int64_t early =
                        status == kPartialContent ? 0 : std::min(from - passed, std::ssize(data));
                    passed += early;
                    content += data.substr(early);
                    if (std::ssize(content) > end - from) throw Enough();
                  }));
  } catch (const Enough&) {
    content.resize(end - from);
  }
  return content;
}

std::string FetchStart(const HttpRequest& request, int64_t bytes) { return FetchRange(request, 0, bytes); }

std::string FetchHeader(const RemoteFile& file) {
  std::string start = FetchStart(file.request, std::min(file.size, 64 * kKiB));
  uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(start.size(), sizeof(length)));
  if (length > kLongestText || length + sizeof(length) <= start.size()) return start;
  return FetchStart(file.request, static_cast<int64_t>(length + sizeof(length)));
}

// A GGUF does not say how long its header is, so this fetches further ahead the longer its parser reads on.
void FetchGgufHeader(const RemoteFile& file, const Path& path) {
  constexpr int64_t kLeastAhead = 64 * kKiB;
  constexpr int64_t kMostAhead = 4 * kMiB;
  int64_t begin = 0;  // Of the last stretch that was fetched without a gap.
  int64_t end = 0;
  int64_t fetched = 0;
  const auto fetch = [&](int64_t offset, int64_t bytes) {
    if (offset < begin || offset > end) begin = end = offset;
    if (offset + bytes <= end) return;
    const int64_t ahead = std::clamp(2 * (end - begin), kLeastAhead, kMostAhead);
    const int64_t from = end;
    end = std::min(file.size, std::max(offset + bytes, from + ahead));
    if (end <= from) return;
    fetched += end - from;
    if (fetched > kLongestText)
      FailFile("{} has a header of over {}", file.request.url, FormatBytes(kLongestText));
    const std::string content = FetchRange(file.request, from, end);
    if (std::ssize(content) < end - from)
      Fail(ErrorCode::kUnavailable, "{} is shorter than the hub said; try again", file.request.url);
    const Descriptor out(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!out || lseek(out.get(), from, SEEK_SET) < 0)
      FailFile("cannot write {}: {}", path.native(), SystemMessage(errno));
    WriteAll(out.get(), content, path);
  };
  MemoryManager memory(ReadMemoryCapacity().bytes);
  GgufFile::FetchHeader(path, fetch, memory);
}

// Runs `act`, and has what it throws call a folder by another name.
void WithFolderCalled(const Path& folder, std::string_view name, const std::function<void()>& act) {
  try {
    act();
  } catch (const Error& error) {
    std::string message = error.what();
    for (size_t at = 0; (at = message.find(folder.native(), at)) != std::string::npos; at += name.size())
      message.replace(at, folder.native().size(), name);
    throw Error(error.code(), message, error.cause());
  }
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

Outline::Outline(const Hub& hub, const TaggedName& name, const Revision& revision,
                 std::function<void(const Path&)> on_configuration)
    : repository_(name.repository), model_(folder_.path) {
  const auto fetch = [&](const std::string& file) {
    if (on_configuration && file.ends_with(".safetensors"))
      std::exchange(on_configuration, nullptr)(folder_.path);
    Add(hub, revision.commit, file);
  };
  WithFolderCalled(folder_.path, repository_, [&] {
    if (const std::optional<GgufModel> gguf = ChooseHubGguf(name, revision)) {
      model_ /= gguf->file;
      std::ranges::for_each(ServedFilesOf(*gguf, revision), fetch);
    } else {
      ForEachServedFile(repository_, revision, folder_.path, fetch);
    }
  });
}

void Outline::Read(const std::function<void(const Path&)>& read) const {
  WithFolderCalled(folder_.path, repository_, [&] { read(model_); });
}

void Outline::Add(const Hub& hub, const std::string& commit, const std::string& name) const {
  const RemoteFile file = hub.Describe(repository_, commit, name);
  const Path path = folder_.path / name;
  std::filesystem::create_directories(path.parent_path());
  std::string start;
  if (file.size > 0 && name != kTokenizerFile && !IsGgufName(name)) {
    start = name.ends_with(".safetensors") ? FetchHeader(file)
                                           : FetchStart(file.request, std::min(file.size, kLongestText));
  }
  WriteFileAtomically(path, start);
  std::filesystem::resize_file(path, file.size);
  if (IsGgufName(name)) FetchGgufHeader(file, path);
}

}  // namespace ballast
