#include "server/api/ballast/disk_bytes.h"

#include <system_error>

#include "core/base/error.h"
#include "core/formats/gguf_names.h"
#include "core/formats/ollama_model.h"
#include "core/formats/ollama_store.h"
#include "core/formats/watched_files.h"

namespace ballast {
namespace {

int64_t SizeOnDisk(const Path& file) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  return error ? 0 : static_cast<int64_t>(size);
}

// Its GGUF files are models of their own, and hidden folders, such as .git, are no part of it.
int64_t SizeOfModelFolder(const Path& folder) {
  int64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator
           entry(folder, std::filesystem::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    if (entry.depth() == 1 || entry->path().filename().native().starts_with('.'))
      entry.disable_recursion_pending();
    if (!IsGgufName(entry->path())) bytes += SizeOnDisk(entry->path());
  }
  return bytes;
}

}  // namespace

int64_t DiskBytesOfModel(const Path& path, MemoryManager& memory) {
  if (std::error_code gone; std::filesystem::is_directory(path, gone)) return SizeOfModelFolder(path);
  if (OllamaStoreOf(path)) {
    try {
      WatchedFiles watched(memory);
      return SizeOnDisk(OllamaModel::Read(path, watched, memory).weights);
    } catch (const Error&) {
      return 0;  // Its listing has the problem.
    }
  }
  int64_t bytes = 0;
  for (const Path& shard : GgufShards(path)) bytes += SizeOnDisk(shard);
  return bytes;
}

}  // namespace ballast
