#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "core/base/digest.h"
#include "core/catalog/model.h"
#include "core/memory/metered_resource.h"
#include "core/os/file.h"
#include "core/tasks/tune/sample.h"

namespace ballast {

// JSON Lines, checked and turned into a file of tokens, of which only an index stays in memory.
class TrainingData {
 public:
  struct Entry {
    int64_t first = 0;
    int32_t tokens = 0;
    int32_t learned = 0;
  };

  static constexpr int64_t kLongestLine = 1 << 20;

  // The model outlives it.
  TrainingData(const Path& lines, Path tokens, const Model& model, SampleLimit limit, MemoryManager& memory);

  // Reads the next line. `reserve` is told what it is about to write. False at the end. Throws
  // kInvalidArgument with the line's number.
  bool ReadLine(const std::function<void(int64_t)>& reserve);

  // The rest is for afterwards.
  int64_t size() const { return std::ssize(entries_); }
  int64_t truncated() const { return truncated_; }
  int64_t longest() const { return longest_; }
  // Of the tokens, so not of how the file is spaced.
  Digest digest() const { return digest_; }
  // The samples of a step. Each epoch has its own order, and its last batch may be short.
  std::vector<Entry> BatchOf(int64_t step, int64_t batch, uint64_t seed);
  // As in Sample.
  std::vector<int32_t> Tokens(const Entry& entry) const;

 private:
  std::optional<std::string> NextLine();
  void Add(std::string_view line, const std::function<void(int64_t)>& reserve);

  const Model& model_;
  const SampleLimit limit_;
  MemoryManager& memory_;
  MeteredResource heap_;
  std::optional<File> lines_;
  int64_t offset_ = 0;
  int64_t line_number_ = 0;
  const Path tokens_path_;
  Descriptor writing_;
  std::optional<File> tokens_;

  std::pmr::vector<Entry> entries_{&heap_};
  int64_t truncated_ = 0;
  int64_t longest_ = 0;
  Digest digest_;
  std::pmr::vector<int32_t> order_{&heap_};
  int64_t ordered_epoch_ = -1;
};

}  // namespace ballast
