#include "server/admission/request_queue.h"

#include <list>

#include "server/admission/allowance.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

using Places = std::list<RequestQueue::Place>;

// As many as it gets.
Places Flood(RequestQueue& queue, std::string_view key, std::string_view model) {
  Places places;
  while (true) {
    places.emplace_back(queue, key).SetModel(model);
    try {
      places.back().Require();
    } catch (const Error&) {
      places.pop_back();
      return places;
    }
  }
}

TEST(RequestQueue, OneUserAloneHasNearlyAllOfItAndAllOfAShortOne) {
  for (const auto& [capacity, expected] : {std::pair{256, 240}, {16, 15}, {15, 15}, {1, 1}}) {
    RequestQueue queue(capacity);
    EXPECT_EQ(Flood(queue, "a", "m").size(), expected);
    EXPECT_EQ(Flood(queue, "a", "m").size(), expected) << "the first flood's places have not all returned";
  }
}

TEST(RequestQueue, TheRestIsForAnotherKeyOrModelAndEachNewcomerAfterThatHasAFewPlaces) {
  RequestQueue queue(256);
  const Places first = Flood(queue, "a", "m");
  const Places other_model = Flood(queue, "a", "n");
  EXPECT_EQ(other_model.size(), 16);
  const Places other_key = Flood(queue, "b", "m");
  EXPECT_EQ(other_key.size(), 4);
  EXPECT_EQ(Flood(queue, "c", "m").size(), 4);
  EXPECT_EQ(Flood(queue, "a", "m").size(), 0);
}

TEST(RequestQueue, PlacesThatAFloodGivesUpGoToWhoeverHasLessThanItsShare) {
  RequestQueue queue(256);
  Places first = Flood(queue, "a", "m");
  Places second = Flood(queue, "b", "m");
  for (int i = 0; i < 200; ++i) {
    first.pop_front();
    first.splice(first.end(), Flood(queue, "a", "m"));
    second.splice(second.end(), Flood(queue, "b", "m"));
  }
  EXPECT_EQ(first.size(), 120);
  EXPECT_EQ(second.size(), 120);
}

TEST(RequestQueue, AKeyWhoseUnreadRequestsFillItIsRefusedUnreadAndAnotherIsNot) {
  RequestQueue queue(2);
  const RequestQueue::Place first(queue, "a");
  const RequestQueue::Place second(queue, "a");
  EXPECT_THAT([&] { RequestQueue::Place(queue, "a").Require(); },
              FailsWith(ErrorCode::kUnavailable, "--max-queue"));
  EXPECT_EQ(Flood(queue, "b", "m").size(), 2);
}

TEST(Allowance, KeysTakeTurns) {
  Allowance allowance(1);
  std::optional<Allowance::Grant> held = allowance.TryTake(1);
  std::string order;
  for (const char* key : {"a", "a", "a", "a", "b", "b"})
    allowance.Take(1, nullptr, [&order, key](const Allowance::Grant& /*grant*/) { order += key; }, key);
  held.reset();
  EXPECT_EQ(order, "ababaa");
}

}  // namespace
}  // namespace ballast
