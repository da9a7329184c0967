#include "client/cli/interrupts.h"

#include <atomic>
#include <csignal>

namespace ballast {
namespace {

std::atomic<bool> interrupted = false;

}  // namespace

void CatchInterrupts(bool catches) {
  struct sigaction action{};
  action.sa_handler = catches ? +[](int /*signal*/) { interrupted = true; } : SIG_DFL;
  sigaction(SIGINT, &action, nullptr);
}

bool Interrupted() { return interrupted; }

void ForgetInterrupt() { interrupted = false; }

}  // namespace ballast
