// A hash set of the ids or labels that one query excludes. Sorting them would cost more than a
// small scan.
#pragma once

#include <bit>
#include <cstdint>
#include <random>
#include <span>

#include "platform/memory.h"

namespace exactknn {

// The seed is random in each process, so that no fixed set of ids causes many collisions.
struct IdHash {
  static inline const uint64_t kSeed = uint64_t{std::random_device()()} * 0x100000001;

  size_t operator()(int64_t id) const noexcept {
    uint64_t mixed = (static_cast<uint64_t>(id) ^ kSeed) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return mixed ^ mixed >> 32;
  }
};

class IdSet {
 public:
  IdSet(std::span<const int64_t> ids, Scratch& scratch)
      : slot_mask_(std::bit_ceil(2 * ids.size() + 1) - 1),
        slots_(scratch.allocate_filled(slot_mask_ + 1, kEmpty)) {
    for (const int64_t id : ids) {
      slots_[find_slot(id)] = id;
      contains_empty_marker_ |= id == kEmpty;
    }
  }

  static size_t bytes(size_t ids) { return 4 * ids * sizeof(int64_t) + 2 * kCacheLine; }

  bool contains(int64_t id) const {
    return id == kEmpty ? contains_empty_marker_ : slots_[find_slot(id)] == id;
  }
  void prefetch(int64_t id) const { __builtin_prefetch(&slots_[IdHash()(id) & slot_mask_]); }

 private:
  static constexpr int64_t kEmpty = INT64_MIN;

  size_t find_slot(int64_t id) const {
    size_t index = IdHash()(id) & slot_mask_;
    for (size_t step = 1; slots_[index] != id && slots_[index] != kEmpty; ++step)
      index = (index + step) & slot_mask_;
    return index;
  }

  size_t slot_mask_;
  int64_t* slots_;
  bool contains_empty_marker_ = false;
};

}  // namespace exactknn
