#include "platform/memory.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <atomic>
#include <thread>

namespace exactknn {
namespace {

constexpr size_t kHugePage = size_t{1} << 21;

// Idle scratch buffers are cached in a hash table, keyed by thread id. A thread_local would be
// simpler, but glibc aborts if it cannot allocate one, and every idle thread would keep its buffer.
constexpr size_t kSlotCount = 256;
constexpr size_t kMaxProbes = 4;
constexpr size_t kMaxIdleBytes = size_t{48} << 20;

struct alignas(kCacheLine) Slot {
  std::atomic<AlignedBytes*> idle;
};
Slot slots[kSlotCount];
std::atomic<size_t> idle_bytes;

// Arrays that share one allocation would hide their overruns from AddressSanitizer.
#if defined(__has_feature)
constexpr bool kCachesScratch = !__has_feature(address_sanitizer);
#else
constexpr bool kCachesScratch = true;
#endif

}  // namespace

// It aligns manually, because aligned allocation is several times slower than plain allocation.
AlignedBytes::AlignedBytes(size_t size) : size_(size) {
  const size_t alignment = size < 2 * kHugePage ? kCacheLine : kHugePage;
  size_t capacity = size + alignment;
  memory_.reset(new char[capacity]);
  void* start = memory_.get();
  data_ = static_cast<char*>(std::align(alignment, size, start, capacity));
#if defined(MADV_HUGEPAGE)
  // Without huge pages, scans would be slowed by TLB misses.
  if (alignment == kHugePage) madvise(data_, size, MADV_HUGEPAGE);
#endif
}

Scratch::Scratch() : slot_(std::hash<std::thread::id>()(std::this_thread::get_id())) {
  for (size_t probe_count = 0; probe_count < kMaxProbes; ++probe_count) {
    std::atomic<AlignedBytes*>& idle = slots[(slot_ + probe_count) % kSlotCount].idle;
    if (idle.load(std::memory_order_relaxed)) cached_.reset(idle.exchange(nullptr));
    if (!cached_) continue;
    slot_ += probe_count;
    idle_bytes.fetch_sub(cached_->size(), std::memory_order_relaxed);
    return;
  }
}

char* Scratch::allocate_bytes(size_t size) {
  const size_t start = used_;
  used_ += round_up(size, kCacheLine);
  if (cached_ && used_ <= cached_->size()) return cached_->data() + start;
  return overflow_.emplace_back(size).data();
}

Scratch::~Scratch() {
  if (!kCachesScratch) return;
  if (!overflow_.empty() && idle_bytes + used_ <= kMaxIdleBytes) {
    overflow_.clear();
    try {
      cached_ = std::make_unique<AlignedBytes>(used_);
    } catch (const std::bad_alloc&) {
      return;  // The next search will allocate again, and can report the failure.
    }
  }
  if (!cached_) return;
  const size_t size = cached_->size();
  const bool is_within_budget =
      idle_bytes.fetch_add(size, std::memory_order_relaxed) + size <= kMaxIdleBytes;
  for (size_t probe_count = 0; is_within_budget && probe_count < kMaxProbes; ++probe_count) {
    AlignedBytes* expected = nullptr;
    if (slots[(slot_ + probe_count) % kSlotCount].idle.compare_exchange_strong(expected,
                                                                               cached_.get())) {
      cached_.release();
      return;
    }
  }
  idle_bytes.fetch_sub(size, std::memory_order_relaxed);
}

}  // namespace exactknn
