#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/formats/matrix.h"
#include "core/memory/reservation.h"
#include "core/weights/weight_spec.h"

namespace ballast {

// How a weight gets from its file to its reader.
enum class ReadMode : uint8_t {
  // Large weights.
  kStreamed,  // In slices, on the model's device. Whatever is listed after it is read ahead.
  kOnDemand,  // In slices, always on the host. It is read ahead only once it is wanted.
  kByRow,     // A row at a time, on the host. Rows come straight from the file, unless it stays.
  kByExpert,  // An expert at a time, into a cache on the model's device.

  // Small ones are copied into one buffer, since a few KiB of norms would otherwise hold a page each.
  kCopied,          // As it is stored, on the host.
  kCopiedToDevice,  // As it is stored, on the model's device.
  kVector,          // As its `use` says: in f32 on the host, and also in `gpu_dtype` on a GPU.
};

struct WeightEntry {
  Matrix matrix;
  ReadMode reading = ReadMode::kStreamed;
  WeightUse use = WeightUse::kMatrix;
  bool stays = false;       // It is loaded when the model opens, and never evicted.
  float row_scale = 1;      // ReadRow() multiplies by it.
  int64_t slice_bytes = 0;  // The most in a slice on the host; 0 for the usual.
  bool prepared = false;    // Its file already has the 1 + x, or the -exp(x), that its `use` calls for.
};

// The two stacks of one layer's experts. Each has an equal run of rows for each expert, in one range for them
// all or in the same number of ranges for each.
struct ExpertStacks {
  int64_t layer = 0;
  WeightId up = kNoWeight;
  WeightId down = kNoWeight;
};

// All that a WeightStore is told about a model.
struct WeightLayout {
  std::string model;
  std::vector<std::shared_ptr<const File>> files;  // A change to any of them fails Verify().
  std::vector<WeightEntry> weights;                // By WeightId, with the streamed ones in the order of use.
  std::vector<std::vector<WeightId>> layers;       // What LocateLayers() reports on.
  std::vector<ExpertStacks> mixtures;              // The layers that have experts,
  int64_t experts = 0;                             // and how many each has.
  WeightId head = kNoWeight;                       // The last streamed weight, if a pass may end before it.
  double offload = 0;                              // The fraction that streams even when there is room.
  DType matrix_dtype = DType::kF32;                // Of most matrices, or what they were quantized from.
  DType gpu_dtype = DType::kF32;                   // What a GPU computes in.
  int64_t held_elsewhere = 0;  // Bytes of weights that a library holds, which the report counts as resident.
};

// Where one layer's matrices are. The rest of their bytes are only in their files.
struct LayerResidency {
  int64_t bytes = 0;
  int64_t in_ram = 0;
  int64_t on_gpu = 0;
  // These count in the three above too.
  int64_t expert_bytes = 0;       // Of each.
  std::vector<DeviceId> experts;  // The nearest tier that has each: a GPU, kHost or kDisk.
};

}  // namespace ballast
