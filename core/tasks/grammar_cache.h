#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/base/errand.h"
#include "core/catalog/registry.h"
#include "core/grammar/masks/compiled_grammar.h"

namespace ballast {

// What compiling one grammar may take. Times are of a core, so that a busy machine refuses no more than an
// idle one.
struct CompileLimits {
  // One that takes longer starts again on a second thread, so that only its like wait for it.
  Clock::duration brief = std::chrono::milliseconds(500);
  Clock::duration time = std::chrono::seconds(5);
  int64_t bytes = 64 * kMiB;
};

// Compiles grammars on threads of its own, and keeps them, with their models' vocabularies, until their
// memory is wanted. It remembers those that it has refused, too. Only the scheduler's thread uses it.
class GrammarCache final : public Reclaimer {
  struct Entry;

 public:
  // Keeps one grammar in memory, and has it compiled if it is not there. Compiling stops with the last hold.
  class Hold {
   public:
    // The model has a tokenizer. No other `owner` can tell that the grammar is there. Throws kNoRoom.
    Hold(GrammarCache& cache, const Lease& model, std::string_view owner, const std::string& ebnf)
        : cache_(cache), entry_(cache.Take(model, owner, ebnf)) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { cache_.Unpin(entry_); }

    // As of Collect(). The rest is for then.
    bool ready() const;
    // Throws kInvalidArgument if it was refused, and kNoRoom or kResourceExhausted if memory was short.
    const CompiledGrammar& grammar() const;
    // With its vocabulary.
    int64_t bytes() const;

   private:
    GrammarCache& cache_;
    Entry& entry_;
  };

  // `wake` is called on another thread, when there is something to collect.
  GrammarCache(MemoryManager& memory, const Registry& registry, const std::function<void()>& wake,
               CompileLimits limits = {});
  ~GrammarCache() override;

  // Notes which grammars have been compiled. Call it between rounds of requests.
  void Collect();
  // Whether any is being compiled, which holds memory that will be free again.
  bool busy() const { return !compiling_.empty(); }
  // For when there are no holds. `wake` is not called afterwards.
  void Stop();

  // These drop only what has no hold. The first spares what is of the `weights` given.
  void DropModel(const Digest& name, const std::optional<Digest>& weights);
  void DropUnusedSince(Clock::time_point time);

  int64_t Reclaimable(DeviceId /*device*/) const override { return idle_bytes_; }
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  struct Compilation;

  // Finds or begins it, and pins it.
  Entry& Take(const Lease& model, std::string_view owner, const std::string& ebnf);
  void Launch(Entry& entry);
  // These two run on a worker's thread.
  static void MakeVocabulary(Entry& entry, const Compilation& work);
  void Compile(Entry& entry, Compilation& work);
  // For one whose errand has ended. False if it has begun another.
  bool Conclude(Entry& entry);
  void Pin(Entry& entry);
  void Unpin(Entry& entry);
  void LeaveIdle(Entry& entry);
  // Asks of each in order.
  void DropIdle(const std::function<bool(const Entry&)>& unwanted);

  MemoryManager& memory_;
  const Registry& registry_;
  const CompileLimits limits_;
  std::map<Digest, std::unique_ptr<Entry>> entries_;
  // The longest unused first. A grammar pins its vocabulary, so that comes after all its grammars.
  std::list<Entry*> idle_;
  int64_t idle_bytes_ = 0;
  int64_t idle_grammar_bytes_ = 0;
  std::list<Entry*> compiling_;
  Worker for_brief_;  // It makes the vocabularies too, so that each is made once.
  Worker for_lengthy_;
};

}  // namespace ballast
