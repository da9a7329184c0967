#include "core/memory/ledger.h"

#include <algorithm>

namespace ballast {

namespace {

void Add(Account& account, int64_t bytes) {
  account.allocated += bytes;
  account.recent_peak = std::max(account.recent_peak, account.used());
  account.peak = std::max(account.peak, account.used());
}

Account Rebased(const Account& now, const Account& start) {
  return {now.allocated - start.freed, now.freed - start.freed, now.recent_peak, now.recent_peak};
}

}  // namespace

void Ledger::Charge(Purpose purpose, int64_t bytes) {
  Add(accounts_[static_cast<size_t>(purpose)], bytes);
  Add(total_, bytes);
}

void Ledger::Move(Purpose from, Purpose to, int64_t bytes) {
  accounts_[static_cast<size_t>(from)].freed += bytes;
  Add(accounts_[static_cast<size_t>(to)], bytes);
}

void Ledger::ResetPeaks() {
  for (Account& account : accounts_) account.recent_peak = account.used();
  total_.recent_peak = total_.used();
}

Ledger Ledger::Since(const Ledger& start) const {
  Ledger since;
  std::ranges::transform(accounts_, start.accounts_, since.accounts_.begin(), Rebased);
  since.total_ = Rebased(total_, start.total_);
  return since;
}

void Ledger::Release(Purpose purpose, int64_t bytes) {
  accounts_[static_cast<size_t>(purpose)].freed += bytes;
  total_.freed += bytes;
}

}  // namespace ballast
