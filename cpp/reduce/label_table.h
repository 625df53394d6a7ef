// A hash map from each label to one query's best match with that label. Most lookups miss, and a
// miss reads only the compact slot array.
#pragma once

#include <algorithm>
#include <vector>

#include "reduce/id_set.h"
#include "reduce/ranking.h"

namespace exactknn {

class LabelTable {
 public:
  struct Entry {
    int64_t label;
    ScoredItem match;
  };
  // The peak memory for each label, given that both arrays grow by doubling.
  static constexpr size_t kLabelBytes = 2 * sizeof(Entry) + 4 * sizeof(uint32_t);

  std::span<const Entry> entries() const { return entries_; }
  size_t size() const { return entries_.size(); }

  const Entry* find(int64_t label) const {
    const uint32_t entry_number = slots_.empty() ? 0 : slots_[find_slot(label)];
    return entry_number ? &entries_[entry_number - 1] : nullptr;
  }

  void insert_or_improve(Entry entry) {
    if (2 * size() >= slots_.size()) rehash(std::max(2 * slots_.size(), kMinSlots));
    uint32_t& entry_number = slots_[find_slot(entry.label)];
    if (!entry_number) {
      entries_.push_back(entry);
      entry_number = static_cast<uint32_t>(size());
    } else if (ranks_before(entry.match, entries_[entry_number - 1].match)) {
      entries_[entry_number - 1] = entry;
    }
  }

  template <class Predicate>
  void erase_if(const Predicate& predicate) {
    if (std::erase_if(entries_, predicate) > 0) rehash(slots_.size());
  }

 private:
  static constexpr size_t kMinSlots = 64;

  size_t find_slot(int64_t label) const {
    const size_t slot_mask = slots_.size() - 1;
    size_t index = IdHash()(label) & slot_mask;
    while (slots_[index] && entries_[slots_[index] - 1].label != label)
      index = (index + 1) & slot_mask;
    return index;
  }

  void rehash(size_t slot_count) {
    slots_.assign(slot_count, 0);
    entries_.reserve(slot_count / 2);
    for (uint32_t i = 0; i < size(); ++i) slots_[find_slot(entries_[i].label)] = i + 1;
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> slots_;  // An index into `entries_` plus one, or 0 for an empty slot.
};

}  // namespace exactknn
