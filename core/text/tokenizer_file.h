#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <vector>

#include "core/formats/json_value.h"
#include "core/memory/metered_resource.h"
#include "core/text/vocabulary.h"

namespace ballast {

// The two halves of each BPE merge, in order of rank.
struct MergeList {
  explicit MergeList(std::pmr::memory_resource* heap) : text(heap), ends(heap) {}

  size_t size() const { return ends.size() / 2; }
  void AddHalf(std::string_view half) {
    text += half;
    ends.push_back(static_cast<uint32_t>(text.size()));
  }
  std::string_view Half(size_t index) const {
    const uint32_t begin = index == 0 ? 0 : ends[index - 1];
    return std::string_view(text).substr(begin, ends[index] - begin);
  }

  std::pmr::string text;
  std::pmr::vector<uint32_t> ends;
};

// What an added token takes, beside copies of its text.
inline constexpr int64_t kAddedTokenBytes = 384;

// What a file holds, so that all the memory for it can be asked for at once.
struct TokenizerSizes {
  int64_t tokens = 0;
  int64_t token_bytes = 0;
  TokenId largest_id = 0;
  int64_t scores = 0;
  int64_t merge_halves = 0;
  int64_t merge_bytes = 0;
  int64_t document_bytes = 0;  // The rest of the file, once it is parsed.
  int64_t step_bytes = 0;      // Its compiled patterns and character maps.
  int64_t added_token_bytes = 0;
};

// These two charge nothing.
TokenizerSizes MeasureTokenizerFile(const File& file);
TokenizerSizes MeasureTokenizerConfig(const File& file);

// Where the large parts of tokenizer.json go.
struct TokenizerTables {
  Vocabulary& vocabulary;
  MergeList merges;
  std::pmr::vector<double> scores;  // By id: Unigram's, or those of a BPE model that has no merges.
};

// Parses tokenizer.json as a stream, since as a document it would take ten times its size. Returns what does
// not go to `tables`.
JsonValue ReadTokenizerFile(const File& file, MemoryManager& memory, TokenizerTables& tables);

// Whether the lists of added tokens are wanted. They can be a MiB long, and may be left empty if not.
enum class TokenTable : uint8_t { kSkip, kRead };

// Reads tokenizer_config.json, or another file of a tokenizer's settings.
JsonValue ReadTokenizerConfig(const Path& path, MemoryManager& memory, TokenTable table = TokenTable::kSkip);

// Identifies the file's content.
uint64_t HashFile(const File& file);

}  // namespace ballast
