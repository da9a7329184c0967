#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "core/base/digest.h"

namespace ballast {

// Whose an entry is. Its key covers the weights too, so this is only for dropping it.
struct CacheOwner {
  static Digest NameOf(std::string_view model) { return Digest().With(model); }
  auto operator<=>(const CacheOwner&) const = default;

  Digest name;
  Digest weights;
};

// How many entries of a cache each owner has. Every model that opens asks to drop what older weights have
// left, and this spares a search for what is seldom there.
class OwnerCounts {
 public:
  void Add(const CacheOwner& owner, int64_t count) {
    counts_[owner] += count;
    if (counts_[owner] == 0) counts_.erase(owner);
  }

  // Whether the name has any, apart from those of the `weights` given.
  bool HasOthers(const Digest& name, const std::optional<Digest>& weights) const {
    for (auto each = counts_.lower_bound({name, {}}); each != counts_.end() && each->first.name == name;
         ++each) {
      if (each->first.weights != weights) return true;
    }
    return false;
  }

 private:
  std::map<CacheOwner, int64_t> counts_;
};

}  // namespace ballast
