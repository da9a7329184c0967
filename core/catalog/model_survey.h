#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <set>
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
      : memory_(memory), tokenizers_(tokenizers), worker_(1, done) {}

  std::future<Problems> Begin(ModelCatalog catalog, std::set<std::string> skipped);
  void Stop();

 private:
  struct Passed {
    std::string base;  // An adapter's.
    Digest files;      // Its own, and its base's.
  };

  Problems Run(const ModelCatalog& catalog, const std::set<std::string>& skipped);
  Passed Check(const ModelCatalog& catalog, const std::string& name, const Path& folder);

  MemoryManager& memory_;
  TokenizerPool& tokenizers_;
  std::atomic<bool> stopping_ = false;
  std::map<std::string, Passed> passed_;  // Only the worker uses it.
  Worker worker_;
};

}  // namespace ballast
