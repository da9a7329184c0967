#include "core/scheduler/turns.h"

#include <algorithm>

namespace ballast {

std::pair<Turns::KeyRecord*, Turns::Record*> Turns::RecordsOf(const Party& party) {
  const auto find_or_add = [this](auto& records, std::string_view name) {
    auto found = records.find(name);
    if (found == records.end()) {
      found = records.try_emplace(std::string(name)).first;
      found->second.turn = last_turn_ - 1;
    }
    return &found->second;
  };
  KeyRecord* key = find_or_add(keys_, party.key);
  return {key, find_or_add(key->models, party.model)};
}

void Turns::Take(const Party& party) {
  const auto [key, model] = RecordsOf(party);
  last_turn_ += 2;  // That leaves a number for newcomers.
  key->turn = model->turn = last_turn_;
}

std::vector<size_t> Turns::Order(std::span<const Party> parties) {
  for (auto& [name, key] : keys_) {
    key.waiting = 0;
    for (auto& [model_name, model] : key.models) model.waiting = 0;
  }

  // Each is placed by its round and then by its turn: first among its key's, and then among all.
  struct Entry {
    size_t index;
    KeyRecord* key;
    std::pair<int64_t, int64_t> place;
  };
  std::vector<Entry> entries;
  entries.reserve(parties.size());
  for (const Party& party : parties) {
    const auto [key, model] = RecordsOf(party);
    entries.push_back({entries.size(), key, {model->waiting++, model->turn}});
  }
  std::ranges::stable_sort(entries, {}, &Entry::place);
  for (Entry& entry : entries) entry.place = {entry.key->waiting++, entry.key->turn};
  std::ranges::stable_sort(entries, {}, &Entry::place);

  const auto absent = [](const auto& named) { return named.second.waiting == 0; };
  std::erase_if(keys_, absent);
  for (auto& [name, key] : keys_) std::erase_if(key.models, absent);

  std::vector<size_t> order;
  order.reserve(entries.size());
  for (const Entry& entry : entries) order.push_back(entry.index);
  return order;
}

}  // namespace ballast
