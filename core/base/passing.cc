#include "core/base/passing.h"

#include <utility>

namespace ballast {
namespace {

thread_local std::function<void()> passing;

}  // namespace

void LetOthersPass() {
  if (passing) passing();
}

void SetPassingOnThisThread(std::function<void()> pass) { passing = std::move(pass); }

}  // namespace ballast
