#include "core/kernels/instruction_sets.h"

#include <hwy/highway.h>
#include <hwy/targets.h>

#include "core/base/error.h"

namespace ballast {
namespace {

const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string NameOf(int64_t target) { if (target == HWY_AVX3_DL) return "AVX-512 VNNI"; return target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target); }

}  // namespace

std::vector<std::string> AvailableInstructionSets() {
  std::vector<std::string> names;
  for (const int64_t target : Targets()) names.push_back(NameOf(target));
  return names;
}

void UseInstructionSet(const std::string& name) {
  for (const int64_t target : Targets()) {
    if (NameOf(target) != name) continue;
    hwy::SetSupportedTargetsForTest(target);
    return;
  }
  FailArgument("this CPU has no instruction set {}", Quoted(name));
}

bool HasNativeBf16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

}  // namespace ballast
