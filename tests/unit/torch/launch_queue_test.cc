#include "core/torch/gpu/launch_queue.h"

#include <vector>

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

// A launch's one byte of arguments and its blocks, added up, stand for its work.
class NotingLauncher final : public KernelLauncher {
 public:
  void Launch(const KernelLaunch& launch) override { done.push_back(WorkOf(launch)); }

  std::unique_ptr<KernelGraph> MakeGraph(std::span<const KernelLaunch> launches) override {
    auto graph = std::make_unique<Graph>(*this);
    for (const KernelLaunch& launch : launches) graph->work.push_back(WorkOf(launch));
    return graph;
  }

  std::vector<int> done;
  int graphs = 0;
  int replays = 0;

 private:
  struct Graph final : KernelGraph {
    explicit Graph(NotingLauncher& of) : owner(of) { ++owner.graphs; }
    ~Graph() override { --owner.graphs; }
    void Launch() override {
      ++owner.replays;
      owner.done.insert(owner.done.end(), work.begin(), work.end());
    }

    NotingLauncher& owner;
    std::vector<int> work;
  };

  static int WorkOf(const KernelLaunch& launch) {
    return std::to_integer<int>(launch.arguments[0]) + static_cast<int>(launch.kernel + launch.blocks[2]);
  }
};

class LaunchQueueTest : public testing::Test {
 protected:
  // Its last launch differs from the others as the arguments say.
  void SendRun(uint8_t argument, uint32_t kernel = 0, uint32_t blocks = 0) {
    launcher.done.clear();
    std::byte reused{0};
    for (int i = 0; i < 7; ++i) queue.Add({.arguments = {&reused, 1}});
    reused = std::byte{argument};
    queue.Add({kernel, {0, 0, blocks}, {&reused, 1}});
    EXPECT_THAT(launcher.done, testing::IsEmpty());
    queue.Flush();
    EXPECT_THAT(launcher.done, testing::ElementsAre(0, 0, 0, 0, 0, 0, 0, argument + kernel + blocks));
  }

  NotingLauncher launcher;
  LaunchQueue queue{launcher};
};

TEST_F(LaunchQueueTest, ARunIsAGraphOnlyIfAllOfItHasComeBefore) {
  for (int round = 0; round < 3; ++round) {
    SendRun(1);
    SendRun(2);
    SendRun(1, 5);
    SendRun(1, 0, 9);
    EXPECT_EQ(launcher.replays, 4 * round);
  }
  EXPECT_EQ(launcher.graphs, 4);
}

TEST_F(LaunchQueueTest, KeepsOnlyTheGraphsThatWereUsedLast) {
  SendRun(1);
  for (uint32_t kernel = 1; kernel < 1000; ++kernel) {
    for (int round = 0; round < 2; ++round) SendRun(0, kernel);
    SendRun(1);
  }
  EXPECT_EQ(launcher.graphs, LaunchQueue::kMostKeptLaunches / 8);
  EXPECT_EQ(launcher.replays, 2 * 999);
}

}  // namespace
}  // namespace ballast
