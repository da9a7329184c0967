#include "core/memory/ledger.h"

#include <algorithm>

namespace ballast {

void Ledger::Charge(Purpose purpose, int64_t bytes) {
  for (Account* account : {&accounts_[static_cast<size_t>(purpose)], &total_}) {
    account->allocated += bytes;
    account->peak = std::max(account->peak, account->used());
  }
}

void Ledger::Release(Purpose purpose, int64_t bytes) {
  accounts_[static_cast<size_t>(purpose)].freed += bytes;
  total_.freed += bytes;
}

}  // namespace ballast
