#include "core/text/word_list.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/formats/json_stream.h"

namespace ballast {

TokenizerSizes MeasureWordList(const File& file) {
  int64_t lines = 1;
  for (int64_t offset = 0; offset < file.size(); offset += ChunkReader::kChunkBytes)
    lines +=
        std::ranges::count(file.Read(offset, std::min(ChunkReader::kChunkBytes, file.size() - offset)), '\n');
  if (lines > kLargestTokenId) FailFile("{} has more than {} lines", file.path().native(), kLargestTokenId);
  return {.tokens = lines,
          .token_bytes = file.size(),
          .largest_id = static_cast<TokenId>(lines),
          .document_bytes = file.size()};
}

JsonValue ReadWordList(const File& file, MemoryManager& memory, Vocabulary& vocabulary) {
  file.RefuseLfsPointer();
  const Reservation charge = memory.Reserve(Purpose::kMetadata, Lifetime::kModel, file.size());
  const std::string content = file.Read(0, file.size());
  if (const size_t valid = ValidUtf8Prefix(content); valid != content.size())
    FailFile("{} is not UTF-8, at byte {}", file.path().native(), valid);
  TokenId id = 0;
  for (std::string_view rest = WithoutByteOrderMark(content); !rest.empty() && id <= kLargestTokenId; ++id) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    vocabulary.Add(line, id);
  }
  vocabulary.Seal();
  return {nlohmann::json{{"model", {{"type", "WordPiece"}}}}, file.path(), Reservation()};
}

}  // namespace ballast
