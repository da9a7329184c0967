#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace ballast {

// A set of Unicode code points.
class CharacterSet {
 public:
  struct Range {
    int32_t first;
    int32_t last;
  };

  static CharacterSet Of(int32_t code) { return {{code, code}}; }
  static CharacterSet All() { return CharacterSet().Complement(); }

  CharacterSet() = default;
  CharacterSet(std::initializer_list<Range> ranges);

  void Add(const CharacterSet& other);
  CharacterSet Complement() const;
  CharacterSet Without(const CharacterSet& other) const;

  bool Contains(int32_t code) const;
  bool empty() const { return ranges_.empty(); }
  int64_t size() const;
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  void Add(Range range);

  std::vector<Range> ranges_;  // In order, and with gaps between them.
};

}  // namespace ballast
