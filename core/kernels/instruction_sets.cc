#include "core/kernels/instruction_sets.h"

#include <hwy/highway.h>
#include <hwy/targets.h>

#include <algorithm>

#include "core/base/error.h"

namespace ballast {
namespace {

const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string NameOf(int64_t target) {
  if (target == HWY_AVX3_DL) return "avx512-vnni";
  return target == HWY_AVX3 ? "avx512" : Lowercase(hwy::TargetName(target));
}

}  // namespace

std::vector<std::string> AvailableInstructionSets() {
  std::vector<std::string> names;
  for (const int64_t target : Targets()) names.push_back(NameOf(target));
  return names;
}

std::string KnownInstructionSet(const std::string& name) {
  const std::vector<std::string> names = AvailableInstructionSets();
  if (std::ranges::count(names, name) == 0)
    FailArgument("this CPU has no instruction set {}; it has {}", Quoted(name),
                 Joined(std::vector<std::string_view>(names.begin(), names.end())));
  return name;
}

void UseInstructionSet(const std::string& name) {
  hwy::SetSupportedTargetsForTest(*std::ranges::find(Targets(), KnownInstructionSet(name), NameOf));
}

std::string InstructionSetInUse() { return NameOf(hwy::SupportedAndGeneratedTargets()[0]); }

#if HWY_ARCH_X86
bool CanPairBf16() {
  return hwy::SupportedAndGeneratedTargets()[0] <= HWY_AVX3 && __builtin_cpu_supports("avx512bf16") != 0;
}

Bf16Products BestBf16Products() {
  if (!CanPairBf16()) return Bf16Products::kWidened;
  return __builtin_cpu_supports("amx-bf16") != 0 ? Bf16Products::kAten : Bf16Products::kPaired;
}
#else
bool CanPairBf16() { return false; }
Bf16Products BestBf16Products() { return Bf16Products::kWidened; }
#endif

}  // namespace ballast
