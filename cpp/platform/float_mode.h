// Sets the default floating-point mode for a scope. The bounds and scores assume round-to-nearest
// and subnormal numbers, but another library may have changed the calling thread's mode.
#pragma once

#include <cstdint>

namespace exactknn {

class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read_mode()) {
    if (saved_ != default_mode()) write_mode(default_mode());
  }
  ~DefaultFloatMode() {
    if (saved_ != default_mode()) write_mode(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static uint64_t read_mode() { return __builtin_ia32_stmxcsr(); }
  static void write_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
  // The low six bits are status flags, and are kept.
  uint64_t default_mode() const { return (saved_ & 0x3f) | 0x1f80; }
#elif defined(__aarch64__)
  static uint64_t read_mode() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
  uint64_t default_mode() const { return 0; }
#else
#error "exactknn's core supports x86-64 and aarch64"
#endif
  uint64_t saved_;
};

}  // namespace exactknn
