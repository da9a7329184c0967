#include "server/admission/peers.h"

#include <utility>

namespace ballast {
namespace {

int64_t KeptFrom(Peers::Rank rank) {
  if (rank == Peers::Rank::kInference) return 768 * kKiB;
  return rank == Peers::Rank::kQuery ? 384 * kKiB : 0;
}

}  // namespace

Peers::Connection* Peers::Find(uint64_t key) {
  const auto found = connections_.find(key);
  return found == connections_.end() ? nullptr : &found->second;
}

void Peers::BecomeIdle(uint64_t key, Connection& connection) {
  connection.place = idle_.insert(idle_.end(), {key, Clock::now()});
}

bool Peers::CloseIdlest(Clock::duration grace, uint64_t spared) {
  const std::scoped_lock lock(mutex_);
  auto idlest = idle_.begin();
  if (idlest != idle_.end() && idlest->key == spared) ++idlest;
  if (idlest == idle_.end() || Clock::now() - idlest->since < grace) return false;
  // Its owner frees it before it attends to any other, so its room can be given away at once.
  Find(idlest->key)->poller->Dismiss(idlest->key);
  connections_.erase(idlest->key);
  idle_.erase(idlest);
  return true;
}

std::optional<Allowance::Grant> Peers::MakeRoom(int64_t bytes, Clock::duration grace, uint64_t spared) {
  std::optional<Allowance::Grant> grant = allowance_.TryTake(bytes);
  while (!grant && CloseIdlest(grace, spared)) grant = allowance_.TryTake(bytes);
  return grant;
}

void Peers::Resize(int64_t capacity) {
  allowance_.Resize(capacity);
  while (allowance_.capacity() > capacity) {
    if (!CloseIdlest()) return;
  }
}

std::unique_ptr<Peers::Seat> Peers::Admit(Poller& poller, int64_t bytes, Clock::duration grace) {
  std::optional<Allowance::Grant> grant = MakeRoom(bytes, grace, Poller::kNoKey);
  if (!grant) return nullptr;
  const std::scoped_lock lock(mutex_);
  Connection& connection = connections_[++last_key_];
  connection.poller = &poller;
  connection.charge.Add(std::move(*grant));
  BecomeIdle(last_key_, connection);
  return std::make_unique<Seat>(*this, last_key_);
}

std::unique_ptr<Peers::Use> Peers::Begin(uint64_t key, int64_t bytes, Rank rank) {
  {
    const std::scoped_lock lock(mutex_);
    Connection* connection = Find(key);
    if (connection == nullptr) return nullptr;
    // Room that idle connections hold counts as kept, since they give it up on demand.
    const int64_t more = bytes + (connection->uses == 0 ? connection->charge.amount() : 0);
    if (busy_ + more + KeptFrom(rank) > capacity()) return nullptr;
    busy_ += more;
    if (connection->uses++ == 0) idle_.erase(connection->place);
  }
  auto use = std::make_unique<Use>(*this, key, bytes);
  std::optional<Allowance::Grant> grant = MakeRoom(bytes, {}, key);
  if (!grant) return nullptr;
  use->charge_ = std::move(*grant);
  return use;
}

Peers::Use::~Use() {
  charge_ = {};
  const std::scoped_lock lock(peers_.mutex_);
  peers_.busy_ -= bytes_;
  Connection* connection = peers_.Find(key_);
  if (connection == nullptr || --connection->uses > 0) return;
  peers_.busy_ -= connection->charge.amount();
  peers_.BecomeIdle(key_, *connection);
}

Peers::Seat::~Seat() {
  const std::scoped_lock lock(peers_.mutex_);
  const Connection* connection = peers_.Find(key_);
  if (connection == nullptr) return;
  if (connection->uses == 0) {
    peers_.idle_.erase(connection->place);
  } else {
    peers_.busy_ -= connection->charge.amount();
  }
  peers_.connections_.erase(key_);
}

void Peers::Seat::Touch() {
  const std::scoped_lock lock(peers_.mutex_);
  Connection* connection = peers_.Find(key_);
  if (connection == nullptr || connection->uses > 0) return;
  connection->place->since = Clock::now();
  peers_.idle_.splice(peers_.idle_.end(), peers_.idle_, connection->place);
}

bool Peers::Seat::Resize(int64_t bytes, Clock::duration grace) {
  std::unique_lock lock(peers_.mutex_);
  Connection* connection = peers_.Find(key_);
  if (connection == nullptr) return false;
  const int64_t more = bytes - connection->charge.amount();
  if (more > 0) {
    lock.unlock();
    std::optional<Allowance::Grant> grant = peers_.MakeRoom(more, grace, key_);
    lock.lock();
    connection = peers_.Find(key_);
    if (!grant || connection == nullptr) return false;
    connection->charge.Add(std::move(*grant));
  }
  connection->charge.ShrinkTo(bytes);
  if (connection->uses > 0) peers_.busy_ += more;
  return true;
}

}  // namespace ballast
