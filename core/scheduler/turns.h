#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ballast {

// One key's use of one model. A key is a caller's owner().
struct Party {
  std::string_view key;
  std::string_view model;
};

// Has keys take turns at something, and the models of each key take turns within that key's. So a key gains
// nothing by asking more often, or of more models.
class Turns {
 public:
  // Sorts all that wait into the order of their turns. Those of one party keep their order. A party that is
  // not among them is forgotten, and a new one comes after all but the last to have had a turn.
  template <typename Item, typename PartyOf>
  void Arrange(std::vector<Item*>& items, const PartyOf& party_of) {
    std::vector<Party> parties;
    parties.reserve(items.size());
    for (const Item* item : items) parties.push_back(party_of(*item));
    std::vector<Item*> arranged;
    arranged.reserve(items.size());
    for (const size_t index : Order(parties)) arranged.push_back(items[index]);
    items = std::move(arranged);
  }

  // The party has had a turn, and goes to the back.
  void Take(const Party& party);

 private:
  struct Record {
    int64_t turn = 0;     // The lowest goes first.
    int64_t waiting = 0;  // As of Order().
  };
  struct KeyRecord : Record {
    std::map<std::string, Record, std::less<>> models;
  };

  std::vector<size_t> Order(std::span<const Party> parties);
  std::pair<KeyRecord*, Record*> RecordsOf(const Party& party);

  std::map<std::string, KeyRecord, std::less<>> keys_;
  int64_t last_turn_ = 0;
};

}  // namespace ballast
