#include "core/state/conversations.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

constexpr size_t kLongestId = 256;
constexpr int kWriters = 4;  // Each waits for the disk, which commits theirs together.
constexpr auto kStaleAfter = std::chrono::hours(24);

int64_t EntryBytes(const ConversationName& name) {
  return 448 + std::ssize(name.model) + std::ssize(name.id) + 2 * std::ssize(name.owner);
}

bool Matches(const ConversationName& name, std::string_view model, std::string_view owner) {
  return name.owner == owner && (model.empty() || name.model == model);
}

}  // namespace

Conversations::Conversations(const Path& folder, std::optional<std::chrono::milliseconds> lifetime,
                             MemoryManager& memory, StateCache& states, const std::function<void()>& wake)
    : folder_(folder), lifetime_(lifetime), memory_(memory), states_(states), writer_(kWriters, wake) {
  std::filesystem::create_directories(folder_);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() == ".new") std::filesystem::remove(entry);  // A write that was cut short.
    if (entry.path().extension() == ConversationFile::kExtension) Find(entry.path());
  }
}

void Conversations::Add(const ConversationName& name, Entry entry) {
  const auto added = entries_.emplace(name, std::move(entry)).first;
  by_age_.emplace(added->second.last_turn, &added->first);
  index_bytes_ += EntryBytes(name);
  ++size_;
}

void Conversations::Remove(const ConversationName& name) {
  states_.Drop(name);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  by_age_.erase({found->second.last_turn, &found->first});
  index_bytes_ -= EntryBytes(name);
  entries_.erase(found);
  size_ = std::ssize(entries_);
}

void Conversations::Find(const Path& path) {
  try {
    const ConversationFile file = ConversationFile::Open(path);
    const FileIdentity identity = File(path).identity();
    if (path != PathOf(file.name)) FailFile("{} is not named after the conversation in it", path.native());
    Add(file.name,
        {memory_.Reserve(Purpose::kMetadata, Lifetime::kStanding, EntryBytes(file.name)),
         memory_.Reserve(Purpose::kMetadata, Lifetime::kStanding, RoundUp(identity.size, 4 * kKiB), kDisk),
         file.size, Time(std::chrono::nanoseconds(identity.modified_ns))});
  } catch (const Error& error) {
    Log(LogLevel::kWarning, "a conversation cannot be continued, and its file is left as it is: {}",
        error.what());
  }
}

std::vector<ConversationListing> Conversations::List(std::string_view model, std::string_view owner) const {
  std::vector<ConversationListing> listings;
  for (const auto& [name, entry] : entries_) {
    if (Matches(name, model, owner))
      listings.push_back({name, entry.tokens, states_.PlaceOf(name), entry.last_turn});
  }
  return listings;
}

int64_t Conversations::ListBytes(std::string_view model, std::string_view owner) const {
  int64_t bytes = 0;
  for (const ConversationName& name : entries_ | std::views::keys) {
    // As a listing, as a message, and as that message's bytes.
    if (Matches(name, model, owner)) bytes += 640 + 3 * (std::ssize(name.model) + std::ssize(name.id));
  }
  return bytes;
}

bool Conversations::DeleteOldest(Time time) {
  for (const auto& [last_turn, name] : by_age_) {
    if (last_turn > time) break;
    if (lines_.contains(*name)) continue;
    unlink(PathOf(*name).c_str());
    Remove(ConversationName(*name));
    return true;
  }
  return false;
}

bool Conversations::GiveWay() {
  return !lifetime_ && DeleteOldest(std::chrono::system_clock::now() - kStaleAfter);
}

void Conversations::Expire(Time now) {
  if (!lifetime_ || lifetime_->count() == 0) return;
  while (DeleteOldest(now - *lifetime_)) {
  }
}

Conversations::Turn::Turn(Conversations& all, ConversationName name) : all_(all), name_(std::move(name)) {
  if (name_.id.empty() || name_.id.size() > kLongestId || ValidUtf8Prefix(name_.id) != name_.id.size()) {
    FailArgument("conversation id {} is not UTF-8 of 1 to {} bytes", Quoted(name_.id), kLongestId);
  }
  all_.lines_[name_].push_back(this);
}

Conversations::Turn::~Turn() {
  all_.promised_bytes_ -= promised_bytes_;
  if (saving()) writing_.wait();  // The daemon is stopping. The writer reads its owner's tokens.
  std::deque<const Turn*>& line = all_.lines_.at(name_);
  std::erase(line, this);
  if (line.empty()) all_.lines_.erase(name_);
}

void Conversations::Turn::RequireExisting() const {
  if (!all_.entries_.contains(name_) && !IdentifyFile(all_.PathOf(name_))) {
    Fail(ErrorCode::kNotFound,
         "model {} has no conversation {}: it was never started, has ended, or has expired",
         Quoted(name_.model), Quoted(name_.id));
  }
}

ConversationFile Conversations::Turn::Open() const {
  RequireExisting();
  return ConversationFile::Open(all_.PathOf(name_));
}

void Conversations::Turn::Prepare(int64_t tokens) {
  MemoryManager& memory = all_.memory_;
  if (entry_charge_.bytes() == 0) {
    const int64_t added = all_.entries_.contains(name_) ? 0 : EntryBytes(name_);
    while (added > 0 && all_.index_bytes_ + all_.promised_bytes_ + added > all_.capacity_) {
      if (all_.GiveWay()) continue;
      Fail(ErrorCode::kResourceExhausted,
           "there are {} conversations, which is the limit; end some, lower --conversation-ttl, or raise "
           "--memory",
           all_.size());
    }
    disk_ = memory.Reserve(Purpose::kMetadata, Lifetime::kStanding, 0, kDisk);
    entry_charge_ = memory.Reserve(Purpose::kMetadata, Lifetime::kStanding, EntryBytes(name_));
    all_.promised_bytes_ += promised_bytes_ = added;
  }
  const int64_t bytes = ConversationFile::Footprint(tokens);
  const auto room = [&] {
    const DeviceMemory disk = memory.Snapshot(kDisk);
    return disk.budget.bytes - disk.committed_for(Lifetime::kStanding) + disk_.bytes();
  };
  while (bytes > room()) {
    // None is deleted for one that could not be stored even so.
    if (bytes > memory.Snapshot(kDisk).budget.bytes || !all_.GiveWay())
      memory.Refuse(false, "storing the conversation", bytes, room(), "end others, or ", kDisk);
  }
  disk_.Grow(std::max<int64_t>(bytes - disk_.bytes(), 0));
}

void Conversations::Turn::Save(TokenMeaning meaning, std::span<const int32_t> tokens) {
  saved_tokens_ = std::ssize(tokens);
  writing_ = all_.writer_.Run([path = all_.PathOf(name_), name = name_, meaning = std::move(meaning),
                               tokens] { ConversationFile::Write(path, name, meaning, tokens); });
}

void Conversations::Turn::Delete() {
  writing_ = all_.writer_.Run([path = all_.PathOf(name_)] { std::filesystem::remove(path); });
}

bool Conversations::Turn::Saved() {
  if (!IsReady(writing_)) return false;
  writing_.get();
  all_.Remove(name_);
  if (saved_tokens_) {
    disk_.Shrink(disk_.bytes() - ConversationFile::Footprint(*saved_tokens_));
    all_.Add(name_,
             {std::move(entry_charge_), std::move(disk_), *saved_tokens_, std::chrono::system_clock::now()});
  }
  return true;
}

}  // namespace ballast
