#include "core/tasks/grammar_cache.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/utf8.h"
#include "core/estimate/footprint.h"
#include "core/memory/heap/heap_tally.h"
#include "core/os/thread_time.h"

namespace ballast {
namespace {

constexpr int64_t kGrammarEntryBytes = kKiB;  // With the message of a refusal.
constexpr int64_t kCompileStepBytes = 256 * kKiB;
constexpr int64_t kDeepestCompileStack = kMiB;
// Grammars never give way to weights, so this leaves those room.
constexpr int64_t kBudgetPerIdleGrammarByte = 16;
constexpr std::string_view kSimplify =
    "give a simpler schema or pattern, or fewer tools; bounded repeats and patterns cost the most";

// Runs `make`, with `charge` growing ahead of it, and leaves there what it has left on the heap. `check` is a
// HeapTally's. `allow` is told of each total beforehand, and may throw.
void MakeUnderCharge(Reservation& charge, const std::function<void(int64_t)>& allow,
                     const std::function<void(int64_t)>& check, const std::function<void()>& make) {
  const auto cover = [&](int64_t bytes) {
    allow(bytes);
    charge.Grow(
        std::max<int64_t>(RoundUp(kGrammarEntryBytes + bytes, kCompileStepBytes) - charge.bytes(), 0));
    return charge.bytes() - kGrammarEntryBytes;
  };
  HeapTally tally;
  try {
    tally.Run({cover, check}, make);
  } catch (...) {
    charge.Shrink(charge.bytes() - kGrammarEntryBytes);
    throw;
  }
  charge.Shrink(charge.bytes() - kGrammarEntryBytes - std::max<int64_t>(tally.bytes(), 0));
}

}  // namespace

struct GrammarCache::Compilation {
  Lease model;
  int64_t room = 0;  // What a request for that model could have, alone.
  Reservation charge;
  std::string ebnf;
  std::atomic<bool> abandoned = false;
  bool lengthy = false;  // It has taken more than a brief time.
  std::optional<Errand> errand;
};

// A vocabulary, or a grammar over one. While a grammar is being compiled, the worker has its `charge` and its
// `grammar`, and those of a vocabulary that is still to be made.
struct GrammarCache::Entry {
  Digest key;
  CacheOwner owner;
  Entry* over = nullptr;  // A grammar's vocabulary.
  int64_t pins = 0;
  std::optional<std::list<Entry*>::iterator> place;  // While it is idle.
  Clock::time_point last_use;

  Reservation charge;
  std::unique_ptr<const GrammarVocabulary> vocabulary;
  std::unique_ptr<const CompiledGrammar> grammar;
  std::optional<Error> failure;
  std::unique_ptr<Compilation> compilation;  // It has a pin of its own.

  bool worth_keeping() const {
    return vocabulary || grammar || (failure && failure->code() == ErrorCode::kInvalidArgument);
  }
};

bool GrammarCache::Hold::ready() const { return !entry_.compilation; }

const CompiledGrammar& GrammarCache::Hold::grammar() const {
  if (entry_.failure) throw Error(*entry_.failure);
  return *entry_.grammar;
}

int64_t GrammarCache::Hold::bytes() const { return entry_.charge.bytes() + entry_.over->charge.bytes(); }

GrammarCache::GrammarCache(MemoryManager& memory, const Registry& registry, const std::function<void()>& wake,
                           CompileLimits limits)
    : memory_(memory),
      registry_(registry),
      limits_(limits),
      for_brief_(1, wake, "grammar-brief"),
      for_lengthy_(1, wake, "grammar-lengthy") {
  memory_.AddReclaimer(*this, MemoryManager::Holding::kCommitted);
}

GrammarCache::~GrammarCache() {
  Stop();
  memory_.RemoveReclaimer(*this);
}

void GrammarCache::Stop() {
  for_brief_.Stop();
  for_lengthy_.Stop();
}

GrammarCache::Entry& GrammarCache::Take(const Lease& model, std::string_view owner, const std::string& ebnf) {
  const Model* base = model->base();
  const CacheOwner& files =
      (base != nullptr && base->tokenizer() == model->tokenizer() ? *base : *model).identity();
  const Digest vocabulary_key = files.weights.WithNumbers(files.name.high, files.name.low);
  const Digest key = vocabulary_key.With(owner).With(ebnf);
  if (const auto found = entries_.find(key); found != entries_.end()) {
    Pin(*found->second);
    return *found->second;
  }

  // It comes first, since it may drop entries.
  Reservation charge =
      memory_.Reserve(Purpose::kMetadata, Lifetime::kRequest, 2 * kGrammarEntryBytes + std::ssize(ebnf));
  const auto entry_of = [&](const Digest& its_key, Entry* over) {
    std::unique_ptr<Entry>& entry = entries_[its_key];
    if (!entry) {
      entry = std::make_unique<Entry>(Entry{.key = its_key, .owner = files, .over = over});
      entry->charge = charge.Split(kGrammarEntryBytes, Lifetime::kRequest);
    }
    return entry.get();
  };
  Entry& entry = *entry_of(key, entry_of(vocabulary_key, nullptr));
  entry.compilation =
      std::make_unique<Compilation>(model, registry_.RoomFor(*model, kHost), std::move(charge), ebnf);
  compiling_.push_back(&entry);
  Pin(entry);  // For the compilation,
  Pin(entry);  // and for the hold.
  Launch(entry);
  return entry;
}

void GrammarCache::Launch(Entry& entry) {
  Compilation& work = *entry.compilation;
  work.errand.emplace(work.lengthy ? for_lengthy_ : for_brief_, [this, &entry] {
    MakeVocabulary(*entry.over, *entry.compilation);
    Compile(entry, *entry.compilation);
  });
}

void GrammarCache::MakeVocabulary(Entry& entry, const Compilation& work) {
  if (entry.vocabulary) return;
  const int64_t tokens = work.model->network().vocabulary;
  // All at once, so that a refusal names the whole need.
  entry.charge.Grow(GrammarVocabularyBytes(tokens) + GrammarWorkingBytes(tokens));
  std::unique_ptr<const GrammarVocabulary> made;
  const auto unlimited = [](int64_t /*bytes*/) {};
  MakeUnderCharge(entry.charge, unlimited, unlimited,
                  [&] { made = std::make_unique<GrammarVocabulary>(*work.model->tokenizer(), tokens); });
  entry.vocabulary = std::move(made);
}

void GrammarCache::Compile(Entry& entry, Compilation& work) {
  const int64_t room = work.room - entry.over->charge.bytes();
  // How much it needs is not known until it has ended, so a refusal names the most.
  const auto refuse = [&](bool may_wait, int64_t had) {
    memory_.Refuse(may_wait, "compiling the answer's grammar, at the most,", limits_.bytes, had,
                   "give a simpler schema or fewer tools, or ");
  };
  int64_t reached = 0;
  const auto allow = [&](int64_t bytes) {
    if (bytes > limits_.bytes)
      FailArgument("the answer's grammar takes more than {} to compile; {}", FormatBytes(limits_.bytes),
                   kSimplify);
    if (bytes > room) refuse(/*may_wait=*/false, room);
    reached = entry.charge.bytes();
  };
  const Clock::duration begun = ThreadTime();
  const auto check = [&](int64_t stack_bytes) {
    if (work.abandoned) throw CancelledError();
    if (stack_bytes > kDeepestCompileStack)
      FailArgument("the answer's grammar nests too deeply; {}", kSimplify);
    if (ThreadTime() - begun <= (work.lengthy ? limits_.time : limits_.brief)) return;
    if (!std::exchange(work.lengthy, true)) throw CancelledError();
    FailArgument("the answer's grammar takes more than {:g} seconds to compile; {}",
                 std::chrono::duration<double>(limits_.time).count(), kSimplify);
  };

  try {
    MakeUnderCharge(entry.charge, allow, check, [&] {
      entry.grammar = std::make_unique<CompiledGrammar>(*entry.over->vocabulary, work.ebnf);
    });
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNoRoom) refuse(/*may_wait=*/true, reached);
    throw;
  } catch (const std::exception& error) {
    FailArgument("the answer's grammar cannot be enforced: {}", Printable(CutToCells(error.what(), 300)));
  }
}

void GrammarCache::Collect() {
  std::erase_if(compiling_,
                [this](Entry* entry) { return entry->compilation->errand->ended() && Conclude(*entry); });
}

bool GrammarCache::Conclude(Entry& entry) {
  try {
    entry.compilation->errand->ThrowIfFailed();
  } catch (const Error& error) {
    // It is for the other thread, or a hold has come since it was abandoned.
    if (error.code() == ErrorCode::kCancelled && entry.pins > 1) {
      Launch(entry);
      return false;
    }
    entry.grammar = nullptr;
    entry.failure = error;
  }
  entry.compilation = nullptr;
  const int64_t most = memory_.Snapshot().limit() / kBudgetPerIdleGrammarByte;
  DropIdle([&](const Entry& idle) { return idle.over != nullptr && idle_grammar_bytes_ > most; });
  Unpin(entry);
  return true;
}

void GrammarCache::Pin(Entry& entry) {
  if (entry.compilation) entry.compilation->abandoned = false;
  if (entry.pins++ > 0) return;
  if (entry.over != nullptr) Pin(*entry.over);
  if (!entry.place) return;
  LeaveIdle(entry);
  entry.charge = entry.charge.Split(entry.charge.bytes(), Lifetime::kRequest);
}

void GrammarCache::Unpin(Entry& entry) {
  if (--entry.pins == 1 && entry.compilation) {
    entry.compilation->abandoned = true;
    entry.compilation->errand->Withdraw();
  }
  if (entry.pins > 0) return;
  Entry* over = entry.over;
  if (entry.worth_keeping()) {
    entry.charge = entry.charge.Split(entry.charge.bytes(), Lifetime::kReclaimable);
    entry.last_use = Clock::now();
    entry.place = idle_.insert(idle_.end(), &entry);
    idle_bytes_ += entry.charge.bytes();
    if (over != nullptr) idle_grammar_bytes_ += entry.charge.bytes();
  } else {
    entries_.erase(Digest(entry.key));
  }
  if (over != nullptr) Unpin(*over);
}

void GrammarCache::LeaveIdle(Entry& entry) {
  idle_.erase(*std::exchange(entry.place, std::nullopt));
  idle_bytes_ -= entry.charge.bytes();
  if (entry.over != nullptr) idle_grammar_bytes_ -= entry.charge.bytes();
}

void GrammarCache::DropIdle(const std::function<bool(const Entry&)>& unwanted) {
  for (auto next = idle_.begin(); next != idle_.end();) {
    Entry& entry = **next++;
    if (!unwanted(entry)) continue;
    LeaveIdle(entry);
    entries_.erase(Digest(entry.key));
  }
}

void GrammarCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  DropIdle([&](const Entry& entry) { return entry.owner.name == name && entry.owner.weights != weights; });
}

void GrammarCache::DropUnusedSince(Clock::time_point time) {
  DropIdle([&](const Entry& entry) { return entry.last_use <= time; });
}

bool GrammarCache::Reclaim(int64_t bytes, DeviceId /*device*/) {
  const int64_t before = idle_bytes_;
  DropIdle([&](const Entry& /*entry*/) { return before - idle_bytes_ < bytes; });
  return idle_bytes_ < before;
}

}  // namespace ballast
