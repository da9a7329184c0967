#include "core/cache/conversations.h"

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

constexpr size_t kLongestId = 256;
constexpr int kWriters = 4;  // Each waits for the disk, which commits theirs together.
constexpr int64_t kBudgetPerEntryByte = 32;

int64_t EntryBytes(const ConversationName& name) {
  return 384 + std::ssize(name.model) + std::ssize(name.id) + 2 * std::ssize(name.owner);
}

bool Matches(const ConversationName& name, std::string_view model, std::string_view owner) {
  return name.owner == owner && (model.empty() || name.model == model);
}

}  // namespace

Conversations::Conversations(const Path& folder, std::chrono::milliseconds lifetime, MemoryManager& memory,
                             StateCache& states, const std::function<void()>& wake)
    : folder_(folder), lifetime_(lifetime), memory_(memory), states_(states), writer_(kWriters, wake) {
  std::filesystem::create_directories(folder_);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() == ".new") std::filesystem::remove(entry);  // A write that was cut short.
    if (entry.path().extension() == ConversationFile::kExtension) Find(entry.path());
  }
  size_ = std::ssize(entries_);
}

void Conversations::Find(const Path& path) {
  try {
    const ConversationFile file = ConversationFile::Open(path);
    const FileIdentity identity = File(path).identity();
    if (path != PathOf(file.name)) FailFile("{} is not named after the conversation in it", path.native());
    entries_[file.name] = {
        memory_.Reserve(Purpose::kMetadata, Tenure::kStanding, EntryBytes(file.name)),
        memory_.Reserve(Purpose::kMetadata, Tenure::kStanding, RoundUp(identity.size, 4 * kKiB), kDisk),
        file.size, Time(std::chrono::nanoseconds(identity.modified_ns))};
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

int64_t Conversations::Count(std::string_view model, std::string_view owner) const {
  return std::ranges::count_if(entries_,
                               [&](const auto& entry) { return Matches(entry.first, model, owner); });
}

void Conversations::Expire(Time now) {
  if (lifetime_.count() == 0 || now < next_expiry_) return;
  next_expiry_ = now + lifetime_;
  std::erase_if(entries_, [&](const auto& pair) {
    const auto& [name, entry] = pair;
    if (entry.last_turn + lifetime_ > now || lines_.contains(name)) {
      next_expiry_ = std::min(next_expiry_, entry.last_turn + lifetime_);
      return false;
    }
    states_.Drop(name);
    unlink(PathOf(name).c_str());
    return true;
  });
  size_ = std::ssize(entries_);
}

Conversations::Turn::Turn(Conversations& all, ConversationName name) : all_(all), name_(std::move(name)) {
  if (name_.id.empty() || name_.id.size() > kLongestId || ValidUtf8Prefix(name_.id) != name_.id.size()) {
    FailArgument("conversation id {} is not UTF-8 of 1 to {} bytes", Quoted(name_.id), kLongestId);
  }
  all_.lines_[name_].push_back(this);
}

Conversations::Turn::~Turn() {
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
  disk_ = {};
  entry_charge_ = {};
  const int64_t most = memory.Snapshot().budget.bytes / kBudgetPerEntryByte / EntryBytes(name_);
  if (!all_.entries_.contains(name_) && all_.size() >= most) {
    Fail(ErrorCode::kResourceExhausted,
         "there are {} conversations, which is the limit; end some, lower --conversation-ttl, or raise "
         "--memory",
         all_.size());
  }
  const DeviceMemory disk = memory.Snapshot(kDisk);
  const int64_t room = disk.budget.bytes - disk.committed_for(Tenure::kStanding);
  const int64_t bytes = ConversationFile::Footprint(tokens);
  if (bytes > room) memory.Refuse(false, "storing the conversation", bytes, room, "end others, or ", kDisk);
  Reservation on_disk = memory.Reserve(Purpose::kMetadata, Tenure::kStanding, bytes, kDisk);
  entry_charge_ = memory.Reserve(Purpose::kMetadata, Tenure::kStanding, EntryBytes(name_));
  disk_ = std::move(on_disk);
}

void Conversations::Turn::Save(int64_t vocabulary, std::span<const int32_t> tokens) {
  saved_tokens_ = std::ssize(tokens);
  writing_ = all_.writer_.Run([path = all_.PathOf(name_), name = name_, vocabulary, tokens] {
    ConversationFile::Write(path, name, vocabulary, tokens);
  });
}

void Conversations::Turn::Delete() {
  writing_ = all_.writer_.Run([path = all_.PathOf(name_)] { std::filesystem::remove(path); });
}

bool Conversations::Turn::Saved() {
  if (!IsReady(writing_)) return false;
  writing_.get();
  all_.states_.Drop(name_);
  if (saved_tokens_) {
    disk_.Shrink(disk_.bytes() - ConversationFile::Footprint(*saved_tokens_));
    all_.entries_[name_] = {std::move(entry_charge_), std::move(disk_), *saved_tokens_,
                            std::chrono::system_clock::now()};
  } else {
    all_.entries_.erase(name_);
  }
  all_.size_ = std::ssize(all_.entries_);
  return true;
}

}  // namespace ballast
