#include "core/weights/device_weights.h"

#include <atomic>
#include <cstring>
#include <thread>

#include "core/base/units.h"
#include "core/weights/gpus.h"
#include "tests/support/fixtures.h"
#include "tests/support/simulated_device.h"

namespace ballast {
namespace {

constexpr int64_t kSlice = 64 * kKiB;
constexpr int64_t kWindow = Uploader::kSlots * kSlice;
constexpr int64_t kVectors = 4 * kKiB;
constexpr int64_t kRing = 2 * 3 * kSlice / 8;
constexpr int64_t kHostSpare = 16 * kMiB;

// Matrices of awkward sizes, end to end in a file of random bytes.
struct Matrices {
  struct Place {
    int64_t offset = 0;
    int64_t rows = 0;
    int64_t row_bytes = 0;
    bool stays = false;
    bool apart = false;
  };

  Matrices(const Scratch& folder, const std::string& name, uint64_t seed, int count) {
    Dice dice(seed);
    for (int i = 0; i < count; ++i) {
      all.push_back(
          {.offset = std::ssize(content), .rows = dice.Roll(1, 400), .row_bytes = 2 * dice.Roll(100, 300)});
      for (int64_t left = all.back().rows * all.back().row_bytes; left > 0; --left)
        content += static_cast<char>(dice.Roll(0, 254));
    }
    file = std::make_shared<File>(folder.Write(name, content));
  }

  std::vector<DeviceMatrix> ForDevice() const {
    std::vector<DeviceMatrix> matrices;
    matrices.reserve(all.size());
    for (const Place& place : all)
      matrices.push_back({{{file, place.offset, place.rows}, place.row_bytes}, place.stays, place.apart});
    return matrices;
  }

  std::string content;
  std::shared_ptr<const File> file;
  std::vector<Place> all;
};

// A GPU with `vram` and a host with `ram` to spare for weights.
struct Rig {
  Rig(int64_t vram, int64_t ram, uint64_t seed = 0)
      : memory({{"cpu", kRing + kHostSpare + ram}, {"disk", 0}, {"cuda:0", kWindow + vram}}),
        device({.name = "cuda:0", .capacity = kGiB, .slice_bytes = kSlice}, seed, true),
        pager(device, memory, 3, PageCache::kKeep) {}

  ~Rig() {
    EXPECT_EQ(device.faults(), 0);
    EXPECT_EQ(wrong, 0);
    EXPECT_EQ(Used(kHost), 0);
    EXPECT_EQ(Used(kFirstGpu), 0);
    EXPECT_EQ(device.ReadAllocator().reserved, kWindow);
    EXPECT_EQ(device.pinned_bytes(), kRing);
    EXPECT_LE(device.ReadAllocator().peak_reserved, memory.Snapshot(kFirstGpu).budget.bytes);
  }

  // Queues a kernel that compares each slice with its file, stopping after `matrices`.
  void Compare(DeviceWeights& weights, const Matrices& source, bool looping = true,
               size_t matrices = SIZE_MAX) {
    const DeviceWeights::Pass pass(weights, source.all.size(), looping);
    for (size_t i = 0; i < std::min(matrices, source.all.size()); ++i) {
      const Matrices::Place& matrix = source.all[i];
      for (const DeviceWeights::Slice& slice : weights.SlicesOf(i)) {
        const Buffer& buffer = pass.Use(slice);
        device.Launch(buffer, [this, &source, &matrix, slice, data = buffer.data()] {
          const char* expected = &source.content[matrix.offset + slice.first_row * matrix.row_bytes];
          wrong += std::memcmp(data + slice.offset, expected, slice.rows * matrix.row_bytes) == 0 ? 0 : 1;
          compared += slice.rows * matrix.row_bytes;
        });
      }
    }
  }

  // The same, returning the bytes that were uploaded.
  int64_t Pass(DeviceWeights& weights, const Matrices& source, bool looping = true,
               size_t matrices = SIZE_MAX) {
    const int64_t before = PagedIn();
    Compare(weights, source, looping, matrices);
    return PagedIn() - before;
  }

  int64_t PagedIn() const {
    int64_t bytes = 0;
    for (const ModelPaging& row : pager.Report()) {
      EXPECT_EQ(row.paged_in - row.evicted, row.resident);
      if (row.device == kFirstGpu) bytes += row.paged_in;
    }
    return bytes;
  }
  int64_t Used(DeviceId on) const { return memory.Snapshot(on).ledger.of(Purpose::kWeights).used(); }

  Scratch folder;
  MemoryManager memory;
  SimulatedDevice device;
  DevicePager pager;
  std::atomic<int64_t> wrong = 0;
  std::atomic<int64_t> compared = 0;
};

TEST(SimulatedDevice, ShowsAMissingWaitAndAnEarlyFree) {
  int64_t read_too_soon = 0;
  int64_t overwritten_too_soon = 0;
  SimulatedDevice device({.capacity = kGiB}, 1, true);
  const BufferPtr source = device.AllocatePageLocked(1);
  source->data()[0] = std::byte{1};
  for (int round = 0; round < 20; ++round) {
    const BufferPtr fresh = device.Allocate(1, BufferUse::kWeights);
    device.Upload({source->data(), 1}, *fresh, 0);
    device.Launch(*fresh, [&] { read_too_soon += fresh->data()[0] == std::byte{1} ? 0 : 1; });
    device.Record(Stream::kCompute)->Await();

    const BufferPtr reused = device.Allocate(1, BufferUse::kState);
    device.Launch(*reused, [&] { overwritten_too_soon += reused->data()[0] == std::byte{0} ? 0 : 1; });
    device.Upload({source->data(), 1}, *reused, 0);
    device.Record(Stream::kCopy)->Await();
  }
  EXPECT_GT(read_too_soon, 10);
  EXPECT_GT(overwritten_too_soon, 10);
  EXPECT_GT(device.faults(), 10);
}

TEST(DeviceWeights, NoSliceIsReadBeforeItsCopyOrReplacedBeforeItsCompute) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    Rig rig(2 * kVectors + dice.Roll(0, 3) * 6 * kSlice, dice.Roll(0, 2) * 8 * kSlice, seed);
    const Matrices first(rig.folder, "first", seed, 12);
    const Matrices second(rig.folder, "second", seed + 100, 7);
    DeviceWeights a(rig.pager, "a", first.ForDevice(), 0, kVectors);
    DeviceWeights b(rig.pager, "b", second.ForDevice(), 0.5, kVectors);
    for (int round = 0; round < 8; ++round) {
      rig.Pass(b, second, dice.Roll(0, 1) == 1, dice.Roll(0, 9));
      rig.compared = 0;
      rig.Pass(a, first, dice.Roll(0, 1) == 1);
      ASSERT_EQ(rig.compared, std::ssize(first.content));
      EXPECT_LE(rig.device.pinned_bytes(), rig.memory.Snapshot().ledger.total().used());
    }
  }
}

TEST(DeviceWeights, WhatFitsStaysAndTheRestStreamsFromPageLockedCopies) {
  Rig rig(kVectors + 10 * kSlice, 100 * kSlice);
  const Matrices source(rig.folder, "file", 1, 24);
  DeviceWeights weights(rig.pager, "model", source.ForDevice(), 0, kVectors);
  const int64_t all = rig.Pass(weights, source, false);
  EXPECT_GE(all, std::ssize(source.content));
  EXPECT_EQ(rig.Used(kHost), 0);

  const int64_t streamed = rig.Pass(weights, source, false);
  EXPECT_LE(streamed, all - 8 * kSlice);
  EXPECT_GE(rig.Used(kHost), streamed);
  // Nothing is read from the file any more.
  rig.folder.Write("file", "");
  EXPECT_EQ(rig.Pass(weights, source), streamed);
}

TEST(DeviceWeights, OffloadStreamsWhatWouldFitAndStayingWeightsSurviveEverything) {
  Rig rig(100 * kSlice, 0);
  Matrices source(rig.folder, "file", 2, 16);
  source.all[3].stays = source.all[4].stays = true;
  DeviceWeights weights(rig.pager, "model", source.ForDevice(), 1, kVectors);
  const Commitment commitment = rig.memory.Commit(Lifetime::kStanding, weights.staying_bytes(), kFirstGpu);
  weights.LoadStaying();
  const int64_t staying = rig.Used(kFirstGpu);
  EXPECT_EQ(staying, kVectors + weights.staying_bytes());

  rig.pager.Shed();
  weights.Release();
  rig.Pass(weights, source);
  EXPECT_GE(rig.Pass(weights, source), std::ssize(source.content) - staying);
  EXPECT_EQ(rig.Used(kFirstGpu), staying);
}

TEST(DeviceWeights, AChargeEvictsOnlyWhatItLacksAndReturnsItToTheDriver) {
  Rig rig(kVectors + 20 * kSlice, 0);
  const Matrices source(rig.folder, "file", 3, 30);
  DeviceWeights weights(rig.pager, "model", source.ForDevice(), 0, kVectors);
  weights.LoadShare();
  EXPECT_GT(rig.Used(kFirstGpu), 19 * kSlice);

  const Reservation state = rig.memory.Reserve(Purpose::kState, Lifetime::kRequest, 8 * kSlice, kFirstGpu);
  EXPECT_GT(rig.Used(kFirstGpu), 11 * kSlice);
  EXPECT_LE(rig.device.ReadAllocator().reserved, kWindow + kVectors + 12 * kSlice);
  rig.Pass(weights, source);
}

TEST(DeviceWeights, PageLockedCopiesGiveWayToAnotherThreadInTheMiddleOfAPass) {
  Rig rig(kVectors, 40 * kSlice);
  const Matrices source(rig.folder, "file", 4, 20);
  DeviceWeights weights(rig.pager, "model", source.ForDevice(), 0, kVectors);
  std::atomic<int64_t> charges = 0;
  const std::jthread other([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++charges)
      rig.memory.Charge(Purpose::kCache, kHostSpare + charges % 40 * kSlice);
  });
  for (int passes = 0; passes < 30 || charges < 100; ++passes) rig.Compare(weights, source);
}

TEST(DeviceWeights, ATruncatedFileFailsThePassAndLeavesTheDeviceUsable) {
  Rig rig(2 * kVectors + 4 * kSlice, 4 * kSlice);
  const Matrices cut(rig.folder, "cut", 5, 20);
  const Matrices whole(rig.folder, "whole", 6, 20);
  DeviceWeights a(rig.pager, "a", cut.ForDevice(), 0, kVectors);
  DeviceWeights b(rig.pager, "b", whole.ForDevice(), 0, kVectors);
  std::filesystem::resize_file(cut.file->path(), cut.content.size() / 2);
  EXPECT_THAT([&] { rig.Pass(a, cut); }, FailsWith(ErrorCode::kFailedPrecondition, "cut"));
  rig.compared = 0;
  rig.Pass(b, whole);
  EXPECT_EQ(rig.compared, std::ssize(whole.content));
}

TEST(DeviceWeights, AfterSheddingTheNextPassKeepsNothingAndLaterOnesLeaveAMargin) {
  Rig rig(2 * kVectors + 10 * kSlice, 0);
  const Matrices source(rig.folder, "file", 7, 30);
  DeviceWeights weights(rig.pager, "model", source.ForDevice(), 0, kVectors);
  rig.Pass(weights, source);
  rig.device.InjectFailures(0, 1);
  const DeviceWeights other(rig.pager, "other", source.ForDevice(), 0, kVectors);
  EXPECT_EQ(rig.pager.sheds(), 1);

  rig.Pass(weights, source);
  EXPECT_EQ(rig.Used(kFirstGpu), 2 * kVectors);
  rig.Pass(weights, source);
  EXPECT_THAT(rig.Used(kFirstGpu) - 2 * kVectors,
              testing::AllOf(testing::Gt(6 * kSlice), testing::Le(8 * kSlice)));
}

TEST(DeviceChoice, ReadsWhatPeopleWriteAndRefusesTheRest) {
  EXPECT_TRUE(DeviceChoice::Parse(" CUDA ").Admits("cuda:3"));
  EXPECT_TRUE(DeviceChoice::Parse("cuda:1").Admits("cuda:1"));
  EXPECT_FALSE(DeviceChoice::Parse("cuda:1").Admits("cuda:10"));
  EXPECT_FALSE(DeviceChoice::Parse("cpu").Admits("cuda:0"));
  for (const char* text : {"gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:0", "auto:1", ""})
    EXPECT_THAT([&] { DeviceChoice::Parse(text); }, FailsWith(ErrorCode::kInvalidArgument, "cuda:N")) << text;
}

}  // namespace
}  // namespace ballast
