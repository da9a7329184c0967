#include "core/kernels/instruction_sets.h"

#include <hwy/highway.h>
#include <hwy/targets.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "core/base/error.h"

namespace ballast {
namespace {

#if HWY_ARCH_ARM_A64
// The kernels of Highway's better NEON target use the dot-product instructions, which it does not check for.
[[gnu::constructor]] void RequireDotProductsOfNeon() {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) hwy::DisableTargets(HWY_NEON);
}
#endif

const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string NameOf(int64_t target) {
  if (target == HWY_AVX3_DL) return "avx512-vnni";
  if (target == HWY_NEON) return "neon-dot";
  if (target == HWY_NEON_WITHOUT_AES) return "neon";
  return target == HWY_AVX3 ? "avx512" : Lowercase(hwy::TargetName(target));
}

// AMX goes with Highway's best target. Linux lends its registers only to a process that has asked for them.
constexpr std::string_view kAmx = "amx";
bool amx_chosen = true;

bool HasAmx() {
#if HWY_ARCH_X86_64
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers do not name.
  constexpr int kTileData = 18;
  static const bool has = Targets()[0] == HWY_AVX3_DL && __builtin_cpu_supports("amx-bf16") != 0 &&
                          syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return has;
#else
  return false;
#endif
}

}  // namespace

std::vector<std::string> AvailableInstructionSets() {
  std::vector<std::string> names;
  if (HasAmx()) names.emplace_back(kAmx);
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
  amx_chosen = KnownInstructionSet(name) == kAmx;
  hwy::SetSupportedTargetsForTest(amx_chosen ? Targets()[0] : *std::ranges::find(Targets(), name, NameOf));
}

std::string InstructionSetInUse() {
  return UsesAmx() ? std::string(kAmx) : NameOf(hwy::SupportedAndGeneratedTargets()[0]);
}

bool UsesAmx() { return amx_chosen && HasAmx(); }

Bf16Products BestBf16Products() {
#if HWY_ARCH_X86
  // Without AMX, Intel's CPUs multiply bf16 more slowly than f32.
  if (UsesAmx() || (hwy::SupportedAndGeneratedTargets()[0] <= HWY_AVX3 &&
                    __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("intel") == 0))
    return Bf16Products::kNative;
#endif
  return Bf16Products::kWidened;
}

}  // namespace ballast
