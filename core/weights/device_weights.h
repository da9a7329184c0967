#pragma once

#include <deque>

#include "core/weights/device_pager.h"
#include "core/weights/stored_slice.h"

namespace ballast {

// A matrix in its files, which outlive the weights.
struct DeviceMatrix {
  StoredSlice stored;
  bool stays = false;
  bool apart = false;  // Some passes end before it, so it starts a chunk.
};

// One model's weights on a GPU, which it reads a slice at a time, in passes. Only the scheduler's thread uses
// it.
class DeviceWeights {
 public:
  // Some whole rows of a matrix. From `offset` in its chunk, it lies as StoredSlice::OnGpu() says.
  struct Slice {
    int64_t first_row = 0;
    int64_t rows = 0;
    size_t chunk = 0;
    int64_t offset = 0;
  };

  // Spans one reading of the first `matrices` matrices. When it ends, the device is idle.
  class Pass {
   public:
    Pass(DeviceWeights& weights, size_t matrices, bool looping);
    // Of one matrix alone, after Settle(), for a reader that goes in another order.
    Pass(DeviceWeights& weights, size_t matrix);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    // The buffer that has the slice at its offset, for what is queued until the next call. Slices go in
    // order.
    const Buffer& Use(const Slice& slice) const {
      return weights_.pager_.uploader().Use(slice.chunk - first_chunk_);
    }

   private:
    DeviceWeights& weights_;
    size_t first_chunk_ = 0;
  };

  // `matrices` are in the order of use. It takes a buffer of `vector_bytes`, if any, which stays, for the
  // caller to fill. A mixture's `experts` take part in its share.
  DeviceWeights(DevicePager& pager, const std::string& model, std::span<const DeviceMatrix> matrices,
                double offload, int64_t vector_bytes, ExpertCache* experts = nullptr);

  Accelerator& device() const { return pager_.device(); }
  // Null between passes.
  const Pass* pass() const { return pass_; }
  size_t matrices() const { return slices_.size(); }
  std::span<const Slice> SlicesOf(size_t matrix) const { return slices_[matrix]; }
  // The nearest tier that has it.
  DeviceId PlaceOf(const Slice& slice) const {
    if (chunks_[slice.chunk].filled) return device().id();
    return chunks_[slice.chunk].copy.bytes() > 0 ? kHost : kDisk;
  }
  // Null unless the device keeps it.
  const Buffer* KeptBufferOf(const Slice& slice) const {
    return chunks_[slice.chunk].filled ? chunks_[slice.chunk].kept.get() : nullptr;
  }
  const Buffer& vectors() const { return *vectors_; }
  // What it commits on the device while it is open, apart from matrices that stay.
  int64_t held_bytes() const { return vectors_charge_.bytes(); }

  int64_t staying_bytes() const;
  // Loads them for good, under the caller's commitment of staying_bytes().
  void LoadStaying();
  // Uploads as much as would stay after a pass, ahead of the first.
  void LoadShare();

  // Takes its share for the passes that follow.
  void Settle(bool looping) { share_->Settle(looping); }
  // Takes its share and uploads it, for a reader that has no passes.
  void Keep(bool looping) { share_->Keep(looping); }
  void Rest() { share_->Rest(); }
  void Release() { share_->Release(); }
  int64_t ResidentBytes() const {
    return share_->ResidentBytes(kHost) + share_->ResidentBytes(device().id());
  }

 private:
  void Cut(const DeviceMatrix& matrix);

  DevicePager& pager_;
  const Pass* pass_ = nullptr;
  std::deque<Chunk> chunks_;
  std::vector<Chunk*> order_;
  std::vector<std::vector<Slice>> slices_;
  // Before the vectors, so that its end returns their memory too.
  std::optional<DevicePager::Share> share_;
  Reservation vectors_charge_;
  BufferPtr vectors_;
};

}  // namespace ballast
