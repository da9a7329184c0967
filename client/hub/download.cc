#include "client/hub/download.h"

#include <fcntl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <memory>
#include <optional>
#include <thread>

#include "client/hub/retries.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr int kTriesWithoutProgress = 3;

bool HasHash(const Path& path, std::string_view expected) {
  const File file(path);
  const bool git_blob = expected.size() == 40;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(context.get(), git_blob ? EVP_sha1() : EVP_sha256());
  const auto add = [&](std::string_view bytes) {
    EVP_DigestUpdate(context.get(), bytes.data(), bytes.size());
  };
  if (git_blob) add(Format("blob {}", file.size()) + '\0');
  for (int64_t at = 0; at < file.size(); at += kMiB) add(file.Read(at, std::min(kMiB, file.size() - at)));
  std::array<uint8_t, EVP_MAX_MD_SIZE> digest{};
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  std::string found;
  for (size_t i = 0; i < expected.size() / 2; ++i) found += Format("{:02x}", digest[i]);
  return found == Lowercase(expected);
}

// Appends to `partial`, which has `have` bytes, until it has them all or the transfer fails. Returns the
// server's response if that is a refusal.
std::optional<HttpResponse> FetchRest(const RemoteFile& file, const Path& partial, int64_t& have,
                                      const std::function<void(int64_t)>& on_progress) {
  const Descriptor out(open(partial.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!out) FailFile("cannot write {}: {}", partial.native(), SystemMessage(errno));
  if (have >= file.size) return std::nullopt;
  HttpRequest request = file.request;
  request.from = have;
  bool first = true;
  HttpResponse response = FetchWithRetries(request, [&](int64_t status, std::string_view data) {
    constexpr int64_t kPartialContent = 206;
    if (std::exchange(first, false) && status != kPartialContent)
      std::filesystem::resize_file(partial, have = 0);
    if (have + std::ssize(data) > file.size) FailFile("{} is longer than the hub said", request.url);
    WriteAll(out.get(), data, partial);
    on_progress(have += std::ssize(data));
  });
  if (response.status / 100 != 2) return response;
  if (have < file.size)
    Fail(ErrorCode::kUnavailable, "{} ended after {} of {} bytes", request.url, have, file.size);
  fsync(out.get());
  return std::nullopt;
}

// Takes up a transfer that breaks off, for as long as that gets further.
void Complete(const RemoteFile& file, const Path& partial, const std::function<void(int64_t)>& on_progress) {
  int64_t have = IdentifyFile(partial).value_or(FileIdentity()).size;
  int64_t most = have;
  std::optional<HttpResponse> refusal;
  for (int failures = 0;;) {
    try {
      refusal = FetchRest(file, partial, have, on_progress);
      break;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kUnavailable) throw;
      failures = have > most ? 0 : failures + 1;
      most = std::max(most, have);
      if (failures == kTriesWithoutProgress)
        Fail(error.code(), "{}; pull again to go on from there", error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(500) * failures);
    }
  }
  if (refusal) CheckResponse(file.request, *refusal);
}

}  // namespace

void Download(const RemoteFile& file, const Path& path, const std::function<void(int64_t)>& on_progress) {
  const Path partial = path.native() + ".incomplete";
  // What an earlier try left may be damaged, so that gets a second try from the start.
  for (int tries = IdentifyFile(partial) ? 2 : 1; tries > 0; --tries) {
    Complete(file, partial, on_progress);
    if (HasHash(partial, file.hash)) {
      std::filesystem::rename(partial, path);
      return;
    }
    std::filesystem::remove(partial);
  }
  FailFile("{} arrived damaged: its hash is not {}; pull again", file.request.url, file.hash);
}

}  // namespace ballast
