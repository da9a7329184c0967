#include "server/admission/keys.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <ranges>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/formats/key_file.h"

namespace ballast {
namespace {

constexpr size_t kShortestSafeKey = 16;

}  // namespace

Keys::Hash Keys::HashOf(std::string_view key) {
  const std::string salted = Format("ballast key:{}", key);
  Hash hash{};
  SHA256(reinterpret_cast<const uint8_t*>(salted.data()), salted.size(), hash.data());
  return hash;
}

void Keys::AddFile(const Path& path, Access access) {
  files_.emplace_back(path, access);
  Reload();
}

void Keys::Reload() {
  auto all = std::make_shared<std::vector<Key>>();
  for (const auto& [path, access] : files_) {
    const std::vector<std::string> keys = ReadKeyFile(path);
    for (const std::string& key : keys) all->push_back({HashOf(key), access});
    if (std::ranges::any_of(keys, [](const std::string& key) { return key.size() < kShortestSafeKey; }))
      Log(LogLevel::kWarning, "{} has a key of under {} characters, which can be guessed", path.native(),
          kShortestSafeKey);
  }
  keys_.Set(std::move(all));
}

std::string Keys::Authorize(std::string_view authorization, Access needed) const {
  if (empty() || needed == Access::kOpen) return {};
  constexpr std::string_view kScheme = "bearer ";
  if (Lowercase(authorization.substr(0, kScheme.size())) != kScheme)
    Fail(ErrorCode::kUnauthenticated, "this daemon needs a key, sent as `authorization: Bearer KEY`");

  // Digests have one length, and every one is compared, so the time taken says nothing of any key.
  const Hash hash = HashOf(Trimmed(authorization.substr(kScheme.size())));
  Access granted = Access::kOpen;
  const std::shared_ptr<const std::vector<Key>> keys = keys_.Get();
  for (const Key& key : *keys) {
    const bool same = CRYPTO_memcmp(hash.data(), key.hash.data(), hash.size()) == 0;
    granted = std::max(granted, same ? key.access : Access::kOpen);
  }
  if (granted == Access::kOpen) Fail(ErrorCode::kUnauthenticated, "the key is not one of this daemon's");
  if (granted < needed)
    Fail(ErrorCode::kPermissionDenied, "this needs an admin key, from the daemon's --admin-key-file");

  std::string owner;
  for (const uint8_t byte : hash | std::views::take(16)) owner += Format("{:02x}", byte);
  return owner;
}

bool NamesLoopback(std::string_view authority) {
  if (authority.starts_with('[')) return authority.starts_with("[::1]");
  const std::string host = Lowercase(authority.substr(0, authority.find(':')));
  in_addr address{};
  return host == "localhost" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

void RefuseWebPages(std::string_view host, std::string_view origin) {
  const size_t scheme = origin.find("://");
  const bool foreign =
      !origin.empty() && (scheme == std::string_view::npos || !NamesLoopback(origin.substr(scheme + 3)));
  if (!foreign && (host.empty() || NamesLoopback(host))) return;
  Fail(ErrorCode::kPermissionDenied,
       "a daemon with no keys answers only this machine's own programs, and {} {} is not loopback; give it "
       "{}",
       foreign ? "the origin" : "the host", Quoted(foreign ? origin : host),
       foreign ? "--allow-origin for a page that you trust, or --api-key-file" : "--api-key-file");
}

}  // namespace ballast
