#include "core/grammar/character_set.h"

#include <algorithm>

namespace ballast {

CharacterSet::CharacterSet(std::initializer_list<Range> ranges) {
  for (const Range range : ranges) Add(range);
}

void CharacterSet::Add(Range range) {
  const auto begin = std::ranges::lower_bound(ranges_, range.first - 1, {}, &Range::last);
  auto end = begin;
  for (; end != ranges_.end() && end->first <= range.last + 1; ++end)
    range = {std::min(range.first, end->first), std::max(range.last, end->last)};
  ranges_.insert(ranges_.erase(begin, end), range);
}

void CharacterSet::Add(const CharacterSet& other) {
  for (const Range range : other.ranges_) Add(range);
}

CharacterSet CharacterSet::Complement() const {
  constexpr int32_t kLastCode = 0x10FFFF;
  CharacterSet rest;
  int32_t next = 0;
  for (const auto [first, last] : ranges_) {
    if (first > next) rest.ranges_.push_back({next, first - 1});
    next = last + 1;
  }
  if (next <= kLastCode) rest.ranges_.push_back({next, kLastCode});
  return rest;
}

CharacterSet CharacterSet::Without(const CharacterSet& other) const {
  CharacterSet outside = Complement();
  outside.Add(other);
  return outside.Complement();
}

bool CharacterSet::Contains(int32_t code) const {
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &Range::last);
  return range != ranges_.end() && range->first <= code;
}

int64_t CharacterSet::size() const {
  int64_t count = 0;
  for (const auto [first, last] : ranges_) count += last - first + 1;
  return count;
}

}  // namespace ballast
