#include "server/admission/allowance.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/log.h"

namespace ballast {

Allowance::Grant::Grant(Allowance& owner, int64_t amount, bool overtook)
    : owner_(&owner), amount_(amount), overtook_(overtook) {
  if (owner.memory_ == nullptr) return;
  try {
    charge_ = owner.memory_->Charge(Purpose::kRequests, amount);
  } catch (const Error& error) {
    // The commitment rules this out, and a callback has nobody to throw to.
    Log(LogLevel::kError, "committed memory could not be charged: {}", error.what());
  }
}

void Allowance::Grant::Swap(Grant& other) noexcept {
  std::swap(owner_, other.owner_);
  std::swap(amount_, other.amount_);
  std::swap(overtook_, other.overtook_);
  std::swap(charge_, other.charge_);
}

void Allowance::Grant::ShrinkTo(int64_t amount) {
  if (amount >= amount_) return;
  charge_.Shrink(std::max<int64_t>(charge_.bytes() - amount, 0));
  owner_->Return(std::exchange(amount_, amount) - amount, overtook_);
}

Allowance::Allowance(int64_t capacity, MemoryManager& memory) : memory_(&memory), capacity_(0), target_(0) {
  Resize(capacity);
}

int64_t Allowance::capacity() const {
  const std::scoped_lock lock(mutex_);
  return capacity_;
}

void Allowance::Resize(int64_t capacity) {
  std::unique_lock lock(mutex_);
  target_ = capacity;
  if (memory_ == nullptr) capacity_ = capacity;
  if (const int64_t lacking = capacity - capacity_; lacking > 0) {
    lock.unlock();
    Commitment more = memory_->Commit(Lifetime::kStanding, lacking);
    lock.lock();
    commitments_.push_back(std::move(more));
    capacity_ += lacking;
  }
  ServeWaiters(lock);
}

std::optional<Allowance::Grant> Allowance::TryTake(int64_t amount, int64_t spare) {
  {
    const std::scoped_lock lock(mutex_);
    if (amount + spare > capacity_ - taken_) return std::nullopt;
    taken_ += amount;
  }
  return Grant(*this, amount);
}

void Allowance::Take(int64_t amount, const void* asker, std::function<void(Grant)> granted,
                     std::string_view key) {
  std::unique_lock lock(mutex_);
  // It follows the first in line, and its own key's last.
  const auto first = std::ranges::find(waiters_, 0, &Waiter::held);
  const auto own = std::ranges::find(waiters_.rbegin(), waiters_.rend(), key, &Waiter::key);
  const int64_t round =
      1 + std::max(first == waiters_.end() ? 0 : first->round, own == waiters_.rend() ? 0 : own->round);
  waiters_.insert(std::ranges::lower_bound(waiters_, round, {}, &Waiter::round),
                  {std::min(amount, capacity_), asker, std::move(granted), 0, std::string(key), round});
  ServeWaiters(lock);
}

void Allowance::TakeMore(int64_t held, int64_t amount, const void* asker,
                         std::function<void(Grant)> granted) {
  std::unique_lock lock(mutex_);
  waiters_.insert(std::ranges::find(waiters_, 0, &Waiter::held), {amount, asker, std::move(granted), held});
  ServeWaiters(lock);
}

void Allowance::Withdraw(const void* asker) {
  std::list<Waiter> withdrawn;  // Its callback may own grants, so it ends after the lock.
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(waiters_, asker, &Waiter::asker);
  if (found == waiters_.end()) return;
  withdrawn.splice(withdrawn.end(), waiters_, found);
  ServeWaiters(lock);
}

std::list<Allowance::Waiter>::iterator Allowance::NextToServe() {
  if (waiters_.empty() || waiters_.front().amount <= capacity_ - taken_) return waiters_.begin();
  // Those that hold some are served as they fit, since the first may need what the others hold.
  int64_t held = 0;
  int64_t least = waiters_.front().amount;
  auto next = waiters_.begin();
  for (; next != waiters_.end() && next->held > 0; ++next) {
    if (next->amount <= capacity_ - taken_) return next;
    held += next->held;
    least = std::min(least, next->amount);
  }
  if (held > 0 && held + least > capacity_) {
    (--next)->amount = 0;
    return next;
  }
  const int64_t room = capacity_ - std::max(taken_, waiters_.front().amount + held + overtaken_);
  return std::find_if(next, waiters_.end(), [room](const Waiter& waiter) { return waiter.amount <= room; });
}

void Allowance::Return(int64_t amount, bool overtook) {
  std::unique_lock lock(mutex_);
  if (overtook) overtaken_ -= amount;
  taken_ -= amount;
  ServeWaiters(lock);
}

void Allowance::ServeWaiters(std::unique_lock<std::mutex>& lock) {
  // One thread serves at a time, which keeps the order, and keeps callbacks from nesting.
  if (std::exchange(serving_, true)) return;
  for (auto next = NextToServe(); next != waiters_.end(); next = NextToServe()) {
    const bool overtakes = next != waiters_.begin();
    Waiter waiter = std::move(*next);
    waiters_.erase(next);
    if (overtakes) overtaken_ += waiter.amount;
    taken_ += waiter.amount;
    lock.unlock();
    std::exchange(waiter.granted, nullptr)(Grant(*this, waiter.amount, overtakes));
    lock.lock();
  }
  serving_ = false;
  // Those who wait asked for no more than there was, so it shrinks only when they are gone.
  while (waiters_.empty() && capacity_ > std::max(target_, taken_)) {
    const int64_t spare = std::min(capacity_ - std::max(target_, taken_), commitments_.back().bytes());
    commitments_.back().Shrink(spare);
    capacity_ -= spare;
    if (commitments_.back().bytes() == 0) commitments_.pop_back();
  }
}

int64_t Grants::amount() const {
  int64_t sum = 0;
  for (const Allowance::Grant& grant : grants_) sum += grant.amount();
  return sum;
}

void Grants::ShrinkTo(int64_t most) {
  while (amount() > most) {
    Allowance::Grant& last = grants_.back();
    last.ShrinkTo(std::max<int64_t>(last.amount() - (amount() - most), 0));
    if (last.amount() == 0) grants_.pop_back();
  }
}

}  // namespace ballast
