#include "core/weights/gpus.h"

#include "core/base/log.h"

namespace ballast {

void Gpu::Shed() {
  Log(LogLevel::kWarning, "{} ran out of memory within its budget, so its weights are being shed",
      device->traits().name);
  pager.Shed();
}

std::optional<std::string> Gpu::CheckForLoss() {
  const std::optional<std::string> error = lost() ? std::nullopt : device->ReadLastingError();
  const std::scoped_lock lock(mutex_);
  if (error) lost_ = Format("{} has failed until the daemon is restarted: {}", device->traits().name, *error);
  return lost_;
}

std::optional<std::string> Gpu::lost() const {
  const std::scoped_lock lock(mutex_);
  return lost_;
}

Gpus::Gpus(std::vector<std::unique_ptr<Accelerator>> devices, MemoryManager& memory, int threads,
           PageCache page_cache)
    : memory_(memory) {
  for (auto& device : devices)
    gpus_.push_back(std::make_unique<Gpu>(std::move(device), memory, threads, page_cache));
}

std::string Gpus::Names() const {
  std::string names = "cpu";
  for (const auto& gpu : gpus_) names += ", " + gpu->device->traits().name;
  return names;
}

std::shared_ptr<Gpu> Gpus::Place(const DeviceChoice& choice, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto room = [this](const Gpu& gpu) {
    return memory_.Snapshot(gpu.device->id()).limit() - gpu.placed_bytes;
  };
  Gpu* best = nullptr;
  for (const auto& gpu : gpus_) {
    if (choice.Admits(gpu->device->traits().name) && (best == nullptr || room(*gpu) > room(*best)))
      best = gpu.get();
  }
  if (best == nullptr) {
    if (!choice.wants_gpu()) return nullptr;
    FailArgument("option 'device': {} is not available; this daemon has: {}", choice.ToString(), Names());
  }
  best->placed_bytes += bytes;
  return {best, [bytes](Gpu* gpu) { gpu->placed_bytes -= bytes; }};
}

DeviceId Gpus::IdOf(std::string_view name) const {
  const DeviceChoice choice = DeviceChoice::Parse(name);
  if (choice.type == "cpu") return kHost;
  for (const auto& gpu : gpus_) {
    if ((choice.index || gpus_.size() == 1) && choice.wants_gpu() &&
        choice.Admits(gpu->device->traits().name))
      return gpu->device->id();
  }
  FailArgument("{} is not one of this daemon's devices: {}", Quoted(name), Names());
}

void Gpus::Trim() const {
  for (const auto& gpu : gpus_) gpu->device->Trim();
}

}  // namespace ballast
