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
  std::string_view Half(size_t index) const {
    const uint32_t begin = index == 0 ? 0 : ends[index - 1];
    return std::string_view(text).substr(begin, ends[index] - begin);
  }

  std::pmr::string text;
  std::pmr::vector<uint32_t> ends;
};

// Parses tokenizer.json as a stream, since as a document it would take ten times its size. The model's
// `vocab`, `merges` and Unigram's scores go to the arguments, and the rest is returned, counted in `scratch`.
JsonValue ReadTokenizerFile(const File& file, MeteredResource& scratch, Vocabulary& vocabulary,
                            MergeList& merges, std::pmr::vector<double>& scores);

// tokenizer_config.json, without its table of added tokens, which can be a MiB long.
JsonValue ReadTokenizerConfig(const Path& path, MemoryManager& memory);

// Identifies the file's content.
uint64_t HashFile(const File& file);

}  // namespace ballast
