// Buffers that the core owns. They are uninitialized, and aligned to a cache line.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <vector>

namespace exactknn {

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
constexpr size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }

inline constexpr size_t kCacheLine = 64;

class AlignedBytes {
 public:
  AlignedBytes() = default;
  explicit AlignedBytes(size_t size);

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<char[]> memory_;
  char* data_ = nullptr;
  size_t size_ = 0;
};

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t count) : bytes_(count * sizeof(T)) {}

  T* data() const { return reinterpret_cast<T*>(bytes_.data()); }
  T& operator[](size_t i) const { return data()[i]; }

 private:
  AlignedBytes bytes_;
};

// An arena allocator. Its arrays live until it is destroyed. Its memory is then cached for the
// thread's next search, because the system allocator may unmap large blocks, which would then
// page-fault again.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    return reinterpret_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

  template <class T>
  T* allocate_filled(size_t count, const T& value) {
    T* values = allocate<T>(count);
    std::uninitialized_fill_n(values, count, value);
    return values;
  }

 private:
  char* allocate_bytes(size_t size);

  size_t slot_;
  std::unique_ptr<AlignedBytes> cached_;
  size_t used_ = 0;
  std::vector<AlignedBytes> overflow_;  // The arrays that did not fit in `cached_`.
};

}  // namespace exactknn
