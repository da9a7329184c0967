#include <inference/inference.pb.h>

#include <vector>

#include "server/admission/allowance.h"
#include "server/admission/frame_scanner.h"
#include "server/admission/message_cost.h"
#include "server/admission/peers.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

std::string BigEndian(size_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

std::string Frame(int type, int flags, int stream, const std::string& payload) {
  return BigEndian(payload.size(), 3) + BigEndian(type, 1) + BigEndian(flags, 1) + BigEndian(stream, 4) +
         payload;
}

std::string Message(size_t size, bool compressed = false) {
  return BigEndian(compressed ? 1 : 0, 1) + BigEndian(size, 4) + std::string(size, '\1');
}

// The sizes, negative if compressed, and then 0 if the stream has ended.
std::vector<int64_t> Announced(MessageSizes& posted, Ticket ticket) {
  std::vector<int64_t> sizes;
  for (size_t asked = 0; asked == sizes.size() && (asked == 0 || sizes.back() != 0); ++asked) {
    posted.Next(ticket, [&](std::optional<Announcement> next) {
      sizes.push_back(next ? next->size * (next->compressed ? -1 : 1) : 0);
    });
  }
  posted.Release(ticket);
  return sizes;
}

TEST(FrameScanner, AnnouncesMessagesAndAddsTicketsHoweverTheBytesAreCut) {
  const std::string greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(4, 0, 0, "");
  const std::string two = Message(3) + Message(300, true);
  const std::string data = Frame(0, 0, 1, two.substr(0, 10)) +
                           Frame(0, 8, 3, "\4" + Message(70) + std::string(4, '\0')) +
                           Frame(0, 1, 1, two.substr(10));
  const auto ticket = [](int stream) {
    return Frame(9, 4, stream, std::string("\0\16ballast-ticket\3", 17) + Format("7.{}", stream));
  };
  const std::string in =
      greeting + Frame(1, 4, 1, "head") + Frame(1, 0, 3, "he") + Frame(9, 4, 3, "ad") + data;
  const std::string expected = greeting + Frame(1, 0, 1, "head") + ticket(1) + Frame(1, 0, 3, "he") +
                               Frame(9, 0, 3, "ad") + ticket(3) + data;

  for (size_t cut = 1; cut <= in.size(); ++cut) {
    MessageSizes posted;
    FrameScanner scanner(posted, 7);
    std::string out;
    for (size_t at = 0; at < in.size(); at += cut) scanner.Scan(std::string_view(in).substr(at, cut), out);
    ASSERT_EQ(out, expected) << cut;
    ASSERT_THAT(Announced(posted, {7, 1}), testing::ElementsAre(3, -300, 0)) << cut;
    ASSERT_THAT(Announced(posted, {7, 3}), testing::ElementsAre(70)) << cut;
  }
}

TEST(Allowance, GrantsInOrderOfAskingAndChargesWhatIsGranted) {
  MemoryManager memory(1000);
  Allowance allowance(100, memory);
  std::map<char, Allowance::Grant> grants;
  const std::string askers = "abcd";
  for (const auto& [index, amount] : {std::pair(0, 60), {1, 70}, {2, 10}, {3, 50}}) {
    allowance.Take(amount, &askers[index],
                   [&, index](Allowance::Grant grant) { grants[askers[index]] = std::move(grant); });
  }
  EXPECT_EQ(grants.size(), 2);
  EXPECT_TRUE(grants.contains('c'));  // It fits beside 'b'.
  allowance.Withdraw(&askers[1]);
  EXPECT_FALSE(allowance.TryTake(31));
  grants['a'].ShrinkTo(40);
  EXPECT_TRUE(grants.contains('d'));
  EXPECT_EQ(memory.Snapshot().ledger.of(Purpose::kRequests).used(), 100);
  grants.clear();
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), 0);
}

TEST(Allowance, ThoseThatOvertakeNeverDelayTheFirst) {
  Allowance allowance(100);
  std::optional<Allowance::Grant> stalled = allowance.TryTake(40);
  std::vector<Allowance::Grant> grants;
  for (const int amount : {70, 20, 20, 10})
    allowance.Take(amount, nullptr, [&](Allowance::Grant grant) { grants.push_back(std::move(grant)); });
  stalled.reset();
  ASSERT_EQ(grants.size(), 3);
  EXPECT_EQ(std::tuple(grants[0].amount(), grants[1].amount(), grants[2].amount()), std::tuple(20, 10, 70));
  allowance.Withdraw(nullptr);
}

TEST(Allowance, ThoseThatHoldSomeGoFirstAndOneIsRefusedOnlyIfTheyWaitForEachOther) {
  Allowance allowance(100);
  std::map<char, Allowance::Grant> grants;
  const auto keep = [&](char name) {
    return [&, name](Allowance::Grant grant) { grants[name] = std::move(grant); };
  };
  std::optional<Allowance::Grant> first = allowance.TryTake(30);
  std::optional<Allowance::Grant> second = allowance.TryTake(30);
  std::optional<Allowance::Grant> running = allowance.TryTake(5);
  allowance.Take(65, nullptr, keep('n'));
  allowance.TakeMore(30, 60, nullptr, keep('a'));
  EXPECT_TRUE(grants.empty());
  allowance.TakeMore(30, 50, nullptr, keep('b'));
  EXPECT_EQ(grants.at('b').amount(), 0);
  second.reset();
  EXPECT_EQ(grants.at('a').amount(), 60);
  EXPECT_FALSE(grants.contains('n'));
  allowance.Withdraw(nullptr);
}

TEST(Peers, ClosesTheLongestIdleAndOnlyForThoseWhoMayHaveTheRoom) {
  MemoryManager memory(4 * kMiB);
  Peers peers(4 * kMiB, memory);
  Poller poller;
  const auto dismissed = [&] { return poller.Next({}).key; };
  const auto busy = peers.Admit(poller, kMiB);
  const auto touched = peers.Admit(poller, kMiB);
  const auto idlest = peers.Admit(poller, kMiB);
  const auto use = peers.Begin(busy->key(), kMiB, Peers::Rank::kInference);
  touched->Touch();

  EXPECT_FALSE(peers.Admit(poller, 1, std::chrono::hours(1)));
  EXPECT_FALSE(peers.Begin(busy->key(), 2 * kMiB, Peers::Rank::kQuery));
  EXPECT_EQ(dismissed(), Poller::kNoKey);
  EXPECT_TRUE(peers.Begin(busy->key(), 1, Peers::Rank::kInference));
  EXPECT_EQ(dismissed(), idlest->key());
  EXPECT_FALSE(peers.Begin(idlest->key(), 1, Peers::Rank::kManagement));
  EXPECT_TRUE(peers.Begin(busy->key(), 2 * kMiB, Peers::Rank::kManagement));
  EXPECT_EQ(dismissed(), touched->key());
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), 2 * kMiB);
}

TEST(ParsedBytes, BoundsWhatProtobufTakesForFieldsThatAmplify) {
  using Request = inference::ModelInferRequest;
  const std::vector<std::function<void(Request&, int)>> fillers = {
      [](Request& request, int) { request.add_inputs(); },
      [](Request& request, int) { request.add_raw_input_contents(""); },
      [](Request& request, int) { request.mutable_inputs(0)->mutable_contents()->add_int64_contents(1); },
      [](Request& request, int i) {
        (*request.mutable_parameters())[std::to_string(i)].set_bool_param(true);
      }};
  for (const auto& fill : fillers) {
    Request request;
    request.add_inputs();
    for (int i = 0; i < 4100; ++i) fill(request, i);
    const std::string wire = request.SerializeAsString();
    Request parsed;
    ASSERT_TRUE(parsed.ParseFromString(wire));
    EXPECT_GE(ParsedBytes(wire, *Request::descriptor()), parsed.SpaceUsedLong());
  }
}

}  // namespace
}  // namespace ballast
