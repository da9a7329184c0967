#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <string>

#include "core/base/digest.h"
#include "core/base/worker.h"
#include "core/catalog/model_catalog.h"
#include "core/text/tokenizer.h"

namespace ballast {

// Finds out which models could not be opened, without opening any. It reads one at a time on a thread of its
// own, and reads a good one again only once its files or options change. Thread-safe.
class ModelSurvey {
 public:
  // By name, with an empty string for a good model. One that there was no room to read is left out.
  using Problems = std::map<std::string, std::string, std::less<>>;

  // `done` is called on its thread as each result becomes ready.
  ModelSurvey(MemoryManager& memory, TokenizerPool& tokenizers, const std::function<void()>& done)
      : memory_(memory), tokenizers_(tokenizers), worker_(1, done, "survey") {}

  // It skips the models that are unloaded, and those that are still served from where they are `open`.
  std::future<Problems> Begin(ModelCatalog catalog, std::map<std::string, Path> open);
  // Whether it is reading, which holds memory that will be free again.
  bool busy() const { return reading_; }
  void Stop();

 private:
  struct Passed {
    std::string base;  // An adapter's.
    Digest files;      // Its own, and its base's.
  };

  Problems Run(const ModelCatalog& catalog, const std::map<std::string, Path>& open);
  Passed Check(const ModelCatalog& catalog, const std::string& name, const Path& folder);

  MemoryManager& memory_;
  TokenizerPool& tokenizers_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> reading_ = false;
  std::map<std::string, Passed> passed_;  // Only the worker uses it.
  Worker worker_;
};

}  // namespace ballast
