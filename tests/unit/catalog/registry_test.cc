#include "core/catalog/registry.h"

#include <nlohmann/json.hpp>

#include <latch>

#include "core/families/families.h"
#include "tests/support/registry_fixture.h"

namespace ballast {
namespace {

// A model of zeros, with no tokenizer.
void WriteModel(const Scratch& root, const Path& name) {
  const std::string config =
      R"({"model_type": "gpt2", "vocab_size": 8, "n_embd": 4, "n_head": 1, "n_layer": 1, "n_positions": 8})";
  nlohmann::json header;
  int64_t end = 0;
  for (const WeightSpec& weight : DescribeNetwork(JsonValue::Parse(config, "config")).weights) {
    const int64_t begin = std::exchange(end, end + 4 * ElementCount(weight.shape));
    header[weight.name] = {{"dtype", "F32"}, {"shape", weight.shape}, {"data_offsets", {begin, end}}};
  }
  const uint64_t length = header.dump().size();
  root.Write(name / "config.json", config);
  root.Write(name / "model.safetensors",
             std::string(reinterpret_cast<const char*>(&length), 8) + header.dump() + std::string(end, '\0'));
}

class Registering : public RegistryFixture {
 protected:
  Registering() : RegistryFixture({{"cpu", kGiB}}) {
    WriteModel(root, "first");
    WriteModel(root, "second");
  }
};

TEST_F(Registering, OpeningOneModelHoldsUpNoOtherAndItsRequestsShareOneOpening) {
  const Lease first = Open("first");
  // The loader stops where it asks for room.
  std::latch asked(1);
  std::latch answered(1);
  Commitment everything = memory.Commit(Lifetime::kStanding, kGiB - memory.Snapshot().committed_total());
  memory.SetOwner({.run = [&](const std::function<void()>& action) {
    asked.count_down();
    answered.wait();
    action();
  }});

  std::array<Registry::Pending, 3> pending;
  EXPECT_EQ(registry.Acquire("second", pending[0]), nullptr);
  asked.wait();
  registry.CollectOpened();
  EXPECT_EQ(registry.Acquire("second", pending[1]), nullptr);
  EXPECT_EQ(registry.Unload("second"), std::nullopt);
  EXPECT_EQ(registry.Acquire("first", pending[2]), first);

  everything = {};
  answered.count_down();
  AwaitOpening();
  const Lease second = registry.Acquire("second", pending[0]);
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(registry.Acquire("second", pending[1]), second);
}

TEST_F(Registering, AModelsIdentityOutlivesItsEvictionButNotItsReplacement) {
  const Digest before = Open("first")->identity().weights;
  registry.Evict("first");
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), 0);
  EXPECT_EQ(Open("first")->identity().weights, before);
  std::filesystem::rename(root.path() / "second/model.safetensors", root.path() / "first/model.safetensors");
  EXPECT_NE(Open("first")->identity().weights, before);
}

}  // namespace
}  // namespace ballast
