#include "core/loader/torch_loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/estimate/footprint.h"
#include "core/estimate/program_room.h"
#include "core/estimate/torch_bytes.h"
#include "core/memory/allowances.h"
#include "core/os/file.h"
#include "core/os/process.h"

namespace ballast {

// The shared library has the same text if it comes from the same build. cmake/build_mark.cmake writes it.
extern const char* const kBuildMark;

namespace {

constexpr std::string_view kHowToGetTorch =
    "unpack the archive ending in -torch.tar.gz over the package that it was made with, or run "
    "`make install TORCH=1`, and then restart the daemon";

struct LibraryFile {
  // Beside the program itself, with links followed. A folder such as ../lib may be one that anyone can make.
  Path path = std::filesystem::read_symlink("/proc/self/exe").replace_filename(BALLAST_TORCH_LIBRARY);
  std::optional<FileIdentity> identity = IdentifyFile(path);
};

// As it was at the first call.
const LibraryFile& FirstLibraryFile() {
  static const LibraryFile file;
  return file;
}

// It reads the file, since even opening a library runs its code.
bool IsOfThisBuild(const Path& library) {
  constexpr int64_t kStride = 32 << 10;
  const std::string_view mark = kBuildMark;
  const File file(library);
  for (int64_t offset = 0; offset < file.size(); offset += kStride) {
    const int64_t bytes = std::min<int64_t>(kStride + std::ssize(mark), file.size() - offset);
    if (file.Read(offset, bytes).find(mark) != std::string::npos) return true;
  }
  return false;
}

std::atomic<TorchLibrary*> loaded_torch = nullptr;

// Empty if there may be one. It asks the driver itself, which takes far less memory than LibTorch does.
std::string WhyThereIsNoGpu() {
#ifdef BALLAST_CUDA
  const auto call = [driver = dlopen("libcuda.so.1", RTLD_LAZY)](const char* name, auto argument) {
    void* function = driver == nullptr ? nullptr : dlsym(driver, name);
    return function != nullptr && reinterpret_cast<int (*)(decltype(argument))>(function)(argument) == 0;
  };
  int count = 0;
  const bool answered = call("cuInit", 0U) && call("cuDeviceGetCount", &count);
  if (!answered || count == 0) return "the driver is missing or too old, or lists no GPU";
  if (!FirstLibraryFile().identity) return "GPUs need the LibTorch add-on; " + std::string(kHowToGetTorch);
  return "";
#else
  return "this is the CPU build; `make build CUDA=1` makes one for NVIDIA GPUs";
#endif
}

}  // namespace

void PrepareForTorch() {
  // oneDNN and ideep keep compiled code for each shape, and MKL keeps its buffers: hundreds of MiB unbounded.
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16", 1);
  setenv("LRU_CACHE_CAPACITY", "16", 1);
  setenv("MKL_DISABLE_FAST_MM", "1", 1);
  // NOLINTEND(concurrency-mt-unsafe)
  FirstLibraryFile();
}

void RequireTorch() {
  if (loaded_torch != nullptr) return;
  const auto& [path, identity] = FirstLibraryFile();
  if (IdentifyFile(path) != identity)
    FailFile("{} has changed since the daemon started; restart the daemon", path.native());
  if (!identity) {
    FailFile("programs, tuning and GPUs need the LibTorch add-on, and its {} is missing; {}", path.native(),
             kHowToGetTorch);
  }
  // Another build's would not agree with this program on the layout of their types.
  if (!IsOfThisBuild(path)) {
    FailFile("{} cannot be loaded, since it is damaged or is the add-on of another build; {}", path.native(),
             kHowToGetTorch);
  }
}

TorchLibrary& LoadTorch() {
  if (TorchLibrary* library = loaded_torch) return *library;
  RequireTorch();
  // Global, since MKL opens its kernels by name, and they look there for the rest of it.
  void* handle = dlopen(FirstLibraryFile().path.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  void* entry = handle == nullptr ? nullptr : dlsym(handle, kTorchEntryName);
  if (entry == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one for each thread.
    FailFile("LibTorch cannot be loaded: {}; {}", dlerror(), kHowToGetTorch);
  }
  loaded_torch = reinterpret_cast<TorchEntry*>(entry)();
  return *loaded_torch;
}

std::vector<std::unique_ptr<Accelerator>> OpenGpus(const DeviceChoice& choice) {
  if (choice.type == "cpu") return {};
  OpenedGpus opened{.problem = WhyThereIsNoGpu()};
  if (opened.problem.empty()) opened = LoadTorch().OpenGpus(choice);
  if (opened.devices.empty()) {
    if (choice.wants_gpu()) FailFile("--device {}: {}", choice.ToString(), opened.problem);
    Log(LogLevel::kInfo, "models run on the CPU, since no GPU is usable: {}", opened.problem);
  }
  return std::move(opened.devices);
}

void TrimTorch() {
  if (TorchLibrary* library = loaded_torch) library->Trim();
}

void TorchLoader::LoadBeforeMeasuring() {
  TorchLibrary& library = LoadTorch();
  library.JoinTeam(threads_);
  library_ = &library;
}

// It is loaded already if it found that no GPU was usable, and then the runtime was measured with it.
int64_t TorchLoader::bytes_to_load() const { return loaded_torch == nullptr ? TorchBytes() : 0; }

void TorchLoader::Load() {
  if (library_ != nullptr) return;
  // How much of its code a load touches differs between kernels. Whoever asks for it needs working room next,
  // so until then that room is the margin.
  const int64_t expected = bytes_to_load();
  const int64_t reserved = expected == 0 ? 0 : expected + kLeastWorkingBytes;
  Reservation reservation = memory_.Reserve(Purpose::kRuntime, Lifetime::kStanding, reserved);
  const int64_t before = ResidentBytes();
  on_cpu_([this] { LoadBeforeMeasuring(); });
  // Other threads may free memory meanwhile, so a much smaller growth is not believed. The runtime is
  // measured again between steps, and its own charge takes up whatever this one misses.
  const int64_t kept = std::clamp(ResidentBytes() - before, expected / 4 * 3, reserved);
  reservation.Shrink(reserved - kept);
  reservation_ = std::move(reservation);
  Log(LogLevel::kInfo, "loaded LibTorch with {} reserved for it; the runtime is charged {} more",
      FormatBytes(reserved), FormatBytes(kept));
}

void TorchLoader::RequireRoom(const ModelDescription& description, const WeightStore& weights) const {
  const DeviceMemory now = memory_.Snapshot();
  const int64_t room = now.budget.bytes - now.committed_for(Lifetime::kStanding) - staying_bytes_() -
                       description.bytes() - weights.copied_bytes();
  const int64_t unpaged = description.script() != nullptr
                              ? description.script()->tensor_bytes + description.script()->code_bytes
                              : 0;
  const int64_t lasting = bytes_to_load() + unpaged;
  if (lasting + kLeastWorkingBytes <= room) return;

  // The advice covers a run on inputs like those that the program was exported with.
  int64_t working = kLeastWorkingBytes;
  if (const Program* program = description.program()) {
    const ProgramRoom run(*program, ChooseSymbols(*program, std::nullopt, std::nullopt), threads_);
    working = std::max(working, run.least_host_bytes() + kReplyCopies * run.outputs);
  }
  std::string what = description.script() != nullptr
                         ? "running this program, whose TorchScript weights stay in memory,"
                         : "running this program";
  if (bytes_to_load() > 0) what = "loading LibTorch and " + what;
  memory_.Refuse(
      false, what, lasting + working, room,
      description.script() != nullptr ? "export it with torch.export so that they stream, or " : "");
}

std::unique_ptr<Runnable> TorchLoader::Bind(const ModelDescription& description, WeightStore& weights) {
  RequireTorch();
  if (bytes_to_load() > 0 || description.script() != nullptr) RequireRoom(description, weights);
  Load();
  std::unique_ptr<Runnable> runnable;
  const auto bind = [&] { runnable = library_->Bind(description, weights, memory_); };
  if (description.script() != nullptr) {
    on_cpu_(bind);  // Loading it runs operators.
  } else {
    bind();
  }
  return runnable;
}

std::unique_ptr<MicroBatch> TorchLoader::MakeMicroBatch(const MicroBatch::Setup& setup,
                                                        const MicroBatch::Samples& samples) {
  Load();
  return library_->MakeMicroBatch(setup, samples);
}

}  // namespace ballast
