#include "core/weights/share_table.h"

#include <algorithm>

#include "tests/support/fixtures.h"

namespace ballast {
namespace {

// A model of 100 bytes, which keeps all of its share.
struct EagerHolder final : ShareTable::Holder {
  EagerHolder(ShareTable& of, const std::string& model) : table(of) { table.Add(*this, model, 100); }
  ~EagerHolder() override { table.Remove(*this); }

  void Pass(int64_t capacity) { kept = table.BeginPass(*this, /*looping=*/true, capacity); }
  int64_t kept_bytes() const override { return kept; }
  int64_t resident_bytes() const override { return kept; }
  void ShrinkTo(int64_t share) override { kept = std::min(kept, share); }

  ShareTable& table;
  int64_t kept = 0;
};

TEST(ShareTable, AModelThatRestsGivesWayToOneThatLoops) {
  ShareTable table(kHost);
  EagerHolder first(table, "first");
  EagerHolder second(table, "second");
  first.Pass(150);
  second.Pass(150);
  first.Pass(150);
  EXPECT_EQ(second.kept, 50);

  table.Rest(first);
  second.Pass(150);
  EXPECT_EQ(first.kept, 50);
  EXPECT_EQ(second.kept, 100);
}

TEST(ShareTable, ShrinkingTakesFromRestingModelsFirstAndSaysWhenNothingIsLeft) {
  ShareTable table(kHost);
  EagerHolder resting(table, "resting");
  EagerHolder busy(table, "busy");
  resting.Pass(200);
  table.Rest(resting);
  busy.Pass(200);

  EXPECT_TRUE(table.Shrink(30));
  EXPECT_EQ(resting.kept, 70);
  EXPECT_TRUE(table.Shrink(500));
  EXPECT_EQ(table.KeptBytes(), 100);
  EXPECT_TRUE(table.Shrink(500));
  EXPECT_FALSE(table.Shrink(1));
}

TEST(ShareTable, AModelThatLeavesFreesItsShareAndKeepsItsRowInTheReport) {
  ShareTable table(kFirstGpu);
  auto leaving = std::make_unique<EagerHolder>(table, "leaving");
  EagerHolder staying(table, "staying");
  leaving->Pass(120);
  staying.Pass(120);
  leaving.reset();
  staying.Pass(120);
  EXPECT_THAT(table.Report(),
              testing::ElementsAre(testing::FieldsAre("leaving", kFirstGpu, 0, 0, 0, 0, 0, 0, 0, 0),
                                   testing::FieldsAre("staying", kFirstGpu, 100, 0, 0, 0, 0, 0, 0, 0)));
}

}  // namespace
}  // namespace ballast
