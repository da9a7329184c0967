#include "core/grammar/regex_node.h"

#include <algorithm>
#include <numeric>

namespace ballast {
namespace {

bool NarrowSequence(std::vector<RegexNode>& parts, CountRange now, CountRange wanted) {
  std::vector<CountRange> lengths;
  lengths.reserve(parts.size());
  for (const RegexNode& part : parts) lengths.push_back(part.Lengths());
  std::vector<size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    return lengths[i].bounded() ? lengths[i].most - lengths[i].least : CountRange::kAny;
  });

  // What is missing goes to the parts with the most room.
  int64_t missing = wanted.least - now.least;
  for (size_t k = order.size(); k-- > 0;) {
    CountRange& length = lengths[order[k]];
    const int64_t more = std::min(missing, length.most - length.least);
    length.least += more;
    missing -= more;
  }
  int64_t spare = wanted.most - wanted.least;
  for (size_t k = 0; k < order.size(); ++k) {
    CountRange& length = lengths[order[k]];
    if (wanted.bounded()) {
      length.most = std::min(length.most, length.least + spare / static_cast<int64_t>(order.size() - k));
      spare -= length.most - length.least;
    }
    if (!parts[order[k]].Narrow(length)) return false;
  }
  return true;
}

bool NarrowRepeat(RegexNode& part, CountRange& times, CountRange wanted) {
  if (times.most == 1) {
    if (wanted.least > 0) times.least = 1;
    if (!part.Narrow(wanted)) times.most = 0;
    return !times.empty();
  }
  if (const CountRange each = part.Lengths(); wanted.bounded() && each.least != each.most) {
    if (!each.bounded()) return false;
    // The room goes to a few parts that can each hold a word.
    constexpr int64_t kWord = 16;
    const int64_t count = wanted.most / std::clamp(kWord, each.least, each.most);
    times.most = std::min(times.most, std::max({count, times.least, int64_t{1}}));
    if (!part.Narrow({0, wanted.most / times.most})) times.most = 0;
  }
  if (times.most == 0) return times.least == 0 && wanted.least == 0;
  const CountRange each = part.Lengths();
  if (each.least == 0 && wanted.least > 0) return false;
  if (wanted.least > 0) times.least = std::max(times.least, CeilDiv(wanted.least, each.least));
  if (wanted.bounded() && each.most > 0) times.most = std::min(times.most, wanted.most / each.most);
  return !times.empty();
}

}  // namespace

CountRange CountRange::Within(CountRange other) const {
  return {std::max(least, other.least), std::min(most, other.most)};
}

RegexNode RegexNode::Repeat(RegexNode part, CountRange times) {
  RegexNode node{.kind = Kind::kRepeat, .times = times};
  node.parts.push_back(std::move(part));
  return node;
}

CountRange RegexNode::Lengths() const {
  if (kind == Kind::kCharacter) return {1, 1};
  if (kind == Kind::kRepeat) {
    const CountRange each = parts[0].Lengths();
    return {SaturatingMul(each.least, times.least), SaturatingMul(each.most, times.most)};
  }
  CountRange all{kind == Kind::kChoice ? CountRange::kAny : 0, 0};
  for (const RegexNode& part : parts) {
    const CountRange each = part.Lengths();
    if (kind == Kind::kChoice) {
      all = {std::min(all.least, each.least), std::max(all.most, each.most)};
    } else {
      all = {std::min(all.least + each.least, CountRange::kAny),
             std::min(all.most + each.most, CountRange::kAny)};
    }
  }
  return all;
}

bool RegexNode::Narrow(CountRange lengths) {
  const CountRange now = Lengths();
  const CountRange wanted = now.Within(lengths);
  if (wanted == now) return true;
  if (wanted.empty()) return false;
  if (kind == Kind::kRepeat) return NarrowRepeat(parts[0], times, wanted);
  if (kind == Kind::kSequence) return NarrowSequence(parts, now, wanted);
  std::vector<RegexNode> kept;
  for (RegexNode& part : parts) {
    if (part.Narrow(wanted)) kept.push_back(std::move(part));
  }
  parts = std::move(kept);
  return !parts.empty();
}

}  // namespace ballast
