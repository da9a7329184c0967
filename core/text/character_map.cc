#include "core/text/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "core/base/base64.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

constexpr size_t kUnitBytes = 4;
constexpr size_t kLongestCluster = 5;

size_t OffsetOf(uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }
uint32_t LabelOf(uint32_t unit) { return unit & 0x800000ff; }
bool HasLeaf(uint32_t unit) { return (unit & 0x100) != 0; }

size_t ClusterSize(std::string_view text) {
  int32_t state = 0;
  Utf8Char last = FirstChar(text);
  size_t size = last.size;
  while (size < text.size()) {
    const Utf8Char next = FirstChar(text.substr(size));
    if (utf8proc_grapheme_break_stateful(last.code, next.code, &state)) break;
    size += next.size;
    last = next;
  }
  return size;
}

// Each character of the replacement stands for the next of those that it replaces, while they last.
void PutInOrder(std::string_view replacement, std::string_view replaced, Rewriter& out) {
  while (!replacement.empty()) {
    const size_t size = FirstChar(replacement).size;
    out.Put(replacement.substr(0, size), replaced);
    replacement.remove_prefix(size);
    if (const size_t first = FirstChar(replaced).size; first < replaced.size()) replaced.remove_prefix(first);
  }
}

}  // namespace

CharacterMap::CharacterMap(const JsonValue& encoded) {
  const std::optional<std::string> data = DecodeBase64(encoded.StringOr(""));
  if (data && data->empty() && !encoded.missing()) return;
  uint32_t trie_bytes = 0;
  if (data && data->size() >= kUnitBytes) std::memcpy(&trie_bytes, data->data(), kUnitBytes);
  if (trie_bytes == 0 || trie_bytes > data->size() - kUnitBytes)
    encoded.Refuse("which is not a character map in base64");
  data_ = data->substr(kUnitBytes);
  trie_bytes_ = trie_bytes;
}

uint32_t CharacterMap::Unit(size_t index) const {
  uint32_t unit = 0;
  if (index < trie_bytes_ / kUnitBytes) std::memcpy(&unit, &data_[index * kUnitBytes], kUnitBytes);
  return unit;
}

bool CharacterMap::Replace(std::string_view text, Rewriter& out) const {
  size_t node = OffsetOf(Unit(0));
  for (const uint8_t byte : text) {
    const uint32_t unit = Unit(node ^= byte);
    if (byte == 0 || LabelOf(unit) != byte) return false;
    node ^= OffsetOf(unit);
    if (!HasLeaf(unit)) continue;
    const std::string_view rest =
        std::string_view(data_).substr(std::min(trie_bytes_ + (Unit(node) & 0x7fffffff), data_.size()));
    const std::string_view replacement = rest.substr(0, rest.find('\0'));
    PutInOrder(replacement.substr(0, ValidUtf8Prefix(replacement)), text, out);
    return true;
  }
  return false;
}

void CharacterMap::Apply(Rewriter& out) const {
  std::string_view text = out.source();
  while (!text.empty()) {
    std::string_view cluster = text.substr(0, ClusterSize(text));
    text.remove_prefix(cluster.size());
    if (cluster.size() <= kLongestCluster && Replace(cluster, out)) continue;
    while (!cluster.empty()) {
      const std::string_view character = cluster.substr(0, FirstChar(cluster).size);
      if (!Replace(character, out)) out.Keep(character);
      cluster.remove_prefix(character.size());
    }
  }
}

}  // namespace ballast
