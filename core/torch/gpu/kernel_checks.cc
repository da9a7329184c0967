#include "core/torch/gpu/kernel_checks.h"

#include <functional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/torch/device_errors.h"
#include "core/torch/gpu/kernel_products.h"
#include "core/torch/gpu/row_checks.h"
#include "core/torch/gpu/state_checks.h"

namespace ballast {
namespace {

using Check = std::function<void(CheckBench&)>;

std::vector<const Encoding*> EncodingsWithKernels() {
  std::vector encodings = {&Encoding::Of(DType::kF32), &Encoding::Of(DType::kF16),
                           &Encoding::Of(DType::kBF16), &Encoding::Of(Quantization::kInt8),
                           &Encoding::Of(Quantization::kInt4)};
  for (const BlockTypeShape& shape : kBlockShapes) encodings.push_back(&Encoding::Of(shape.type));
  return encodings;
}

class Examiner {
 public:
  Examiner(GpuTools& tools, MemoryManager& memory) : tools_(tools), memory_(memory) {}

  void Run() {
    using enum gpu::KernelKind;
    TrustedKernels& trusted = tools_.trusted;
    for (const Encoding* encoding : EncodingsWithKernels()) {
      const uint8_t format = KernelFormatOf(*encoding).value();
      Examine({kProduct, format}, Format("products in {}", encoding->name),
              [&](CheckBench& bench) { CheckProduct(bench, *encoding); });
      if (encoding->plain() != nullptr) continue;
      Examine({kExpansion, format}, Format("expanding {}", encoding->name),
              [&](CheckBench& bench) { CheckExpansion(bench, *encoding); });
    }
    Examine({kNorm}, "norms", CheckNorm);
    Examine({kElementwise}, "activations", CheckElementwise);
    Examine({kSelection}, "selecting rows", CheckSelection);
    Examine({kExpertGate}, "experts' gates", CheckExpertGate);
    Examine({kExpertSum}, "experts' sums", CheckExpertSum);
    Examine({kShortlist}, "sampling", CheckShortlist);
    Examine({kConvolution}, "convolutions", CheckConvolution);
    Examine({kScan}, "Mamba's scan", CheckScan);
    Examine({kDeltaRule}, "the delta rule", CheckDeltaRule);
    Examine({kHeads}, "RoPE", CheckHeads);
    for (const KvType type : {KvType::kF32, KvType::kF16, KvType::kBF16, KvType::kInt8}) {
      if (!trusted.Has(kHeads)) break;
      Examine({kAttention, static_cast<uint8_t>(type)}, Format("attention over {}", NameOf(type)),
              [&](CheckBench& bench) { CheckAttention(bench, type); });
    }
    trusted.all = agreed_ == examined_;
    trusted.graphs = trusted.Has(kElementwise) && Agrees("graphs", CheckGraphs, /*defers=*/true);
    const DeviceTraits& traits = tools_.device.traits();
    trusted.flash =
        tools_.torch_device.is_cuda() && traits.bf16 && Agrees("flash attention", CheckFlashAttention);
    Log(LogLevel::kInfo, "{} of {} kernels have passed their checks on {}", agreed_, examined_, traits.name);
  }

 private:
  void Examine(gpu::KernelId kernel, std::string_view purpose, const Check& check) {
    if (Agrees(purpose, check)) tools_.trusted.kernels.insert(kernel);
  }

  bool Agrees(std::string_view purpose, const Check& check, bool defers = false) {
    ++examined_;
    const std::string& gpu = tools_.device.traits().name;
    std::string fault;
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      try {
        const bool agrees = OnDevice([&] {
          CheckBench bench(tools_, memory_, dtype, defers);
          check(bench);
          return bench.Verdict();
        });
        if (!agrees) fault = Format("it disagrees with LibTorch, with activations in {}", NameOf(dtype));
      } catch (const Error& error) {
        if (const std::optional<std::string> loss = tools_.device.ReadLastingError())
          FailFile("{} failed in the check of the kernel for {}: {}; start with --gpu-kernels false", gpu,
                   purpose, *loss);
        if (error.code() == ErrorCode::kDeviceFull) throw;
        fault = error.what();
      }
      if (fault.empty()) continue;
      Log(LogLevel::kWarning, "{} will not use the kernel for {}, and so may be slower: {}", gpu, purpose,
          fault);
      return false;
    }
    ++agreed_;
    return true;
  }

  GpuTools& tools_;
  MemoryManager& memory_;
  int examined_ = 0;
  int agreed_ = 0;
};

}  // namespace

void CheckKernels(GpuTools& tools, MemoryManager& memory) { Examiner(tools, memory).Run(); }

}  // namespace ballast
