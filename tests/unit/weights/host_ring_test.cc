#include "core/device/host_ring.h"

#include <algorithm>
#include <vector>

#include "tests/support/fixtures.h"
#include "tests/support/simulated_device.h"

namespace ballast {
namespace {

TEST(HostRing, CarriesBytesUpAndDownThoughTheDeviceCopiesLate) {
  MemoryManager memory({{"cpu", 1 << 20}, {"disk", 0}, {"cuda:0", 1 << 20}});
  SimulatedDevice device({.capacity = 1 << 30, .slice_bytes = 8 << 10}, 1, /*queues_compute=*/true);
  HostRing ring(device, memory);
  const BufferPtr buffer = device.Allocate(4 * ring.piece_bytes(), BufferUse::kWeights);
  Dice dice(1);
  std::vector<std::byte> sent;
  std::vector<std::byte> received;
  for (int round = 0; round < 200; ++round) {
    std::vector<std::byte> bytes(dice.Roll(1, round % 4 == 0 ? buffer->size() : 200));
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(dice.Roll(0, 255)); });
    ring.Send(bytes, buffer->data());
    ring.Fetch(buffer->data(), std::ssize(bytes), [&, first = std::ssize(sent)](int64_t offset, auto piece) {
      EXPECT_EQ(first + offset, std::ssize(received));
      received.insert(received.end(), piece.begin(), piece.end());
    });
    sent.insert(sent.end(), bytes.begin(), bytes.end());
  }
  ring.Await();
  EXPECT_EQ(received, sent);

  ring.Fetch(buffer->data(), 1,
             [](int64_t /*offset*/, auto /*piece*/) { ADD_FAILURE() << "its step has failed"; });
  device.Record(Stream::kCompute)->Await();
  ring.Reset();
  ring.Await();
}

}  // namespace
}  // namespace ballast
