#include "core/state/conversation_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/digest.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/json_value.h"
#include "core/os/draft_file.h"

namespace ballast {
namespace {

// The first has no owner.
constexpr int64_t kFormatVersion = 2;
constexpr int64_t kLongestHeader = 3 * kKiB;  // A name and an id, even if every byte of them is escaped.

std::string HeaderChecksum(const ConversationName& name, int64_t vocabulary, int64_t tokens) {
  return Digest().With(name.model).With(name.id).With(name.owner).WithNumbers(vocabulary, tokens).Hex();
}

}  // namespace

Path ConversationFile::NameOf(const ConversationName& name) {
  const Digest digest = Digest().With(name.model).With(name.id);
  return (name.owner.empty() ? digest : digest.With(name.owner)).Hex() + std::string(kExtension);
}

int64_t ConversationFile::Footprint(int64_t tokens) { return RoundUp(kLongestHeader + 4 * tokens, 4 * kKiB); }

ConversationFile ConversationFile::Open(const Path& path) {
  const File file(path);
  const std::string start = file.Read(0, std::min(file.size(), kLongestHeader));
  const std::string_view line = std::string_view(start).substr(0, start.find('\n'));
  const JsonValue header = JsonValue::Parse(line, path);
  if (header["format_version"].Int(1, 1 << 30) > kFormatVersion)
    header["format_version"].Refuse("so a later release of Ballast wrote it");
  if (header["tokens"].Int(0, 1 << 30) > file.size() / 4)
    FailFile("{} is damaged: it is too short for its tokens", path.native());
  ConversationFile found{
      .path = path,
      .name = {header["model"].String(), header["id"].String(), header["owner"].StringOr("")},
      .meaning = {header["vocabulary"].Int(1, 1 << 30), header["spellings"].StringOr("")},
      .size = header["tokens"].Int(0, 1 << 30),
      .header_bytes = std::ssize(line) + 1,
      .checksum = header["checksum"].String()};
  const std::string checksum = HeaderChecksum(found.name, found.meaning.vocabulary, found.size);
  if (header["header_checksum"].StringOr(checksum) != checksum)
    FailFile("{} is damaged: its header does not match its checksum", path.native());
  return found;
}

void ConversationFile::ReadTokens(std::span<int32_t> out) const {
  const File file(path);
  const bool whole = file.size() == header_bytes + 4 * size;
  if (whole) file.Read(header_bytes, 4 * size, out.data());
  if (!whole || Digest().WithAll<int32_t>(out).Hex() != checksum)
    FailFile("{} is damaged: its tokens do not match their checksum", path.native());
}

void ConversationFile::Write(const Path& path, const ConversationName& name, const TokenMeaning& meaning,
                             std::span<const int32_t> tokens) {
  const nlohmann::json header = {
      {"format_version", kFormatVersion},
      {"model", name.model},
      {"id", name.id},
      {"owner", name.owner},
      {"vocabulary", meaning.vocabulary},
      {"spellings", meaning.spellings},
      {"tokens", tokens.size()},
      {"checksum", Digest().WithAll(tokens).Hex()},
      {"header_checksum", HeaderChecksum(name, meaning.vocabulary, std::ssize(tokens))}};
  WriteFileAtomically(
      path, (header.dump() + '\n').append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()));
}

}  // namespace ballast
