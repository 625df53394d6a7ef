// Detects the instruction sets that both the CPU and the operating system support.
#pragma once

namespace exactknn {

struct CpuFeatures {
  bool has_avx2 = false;  // With FMA, F16C, BMI, BMI2 and POPCNT.
  bool has_avx_vnni = false;
  bool has_avx512_vnni = false;  // With AVX-512 F, BW, DQ and VL.
  bool has_arm_dot_product = false;
  // Enables two optimizations that were measured only on Zen 5. The int7 screen needs its four
  // full-width vector pipes. Non-temporal prefetches could be slower elsewhere, because Intel's
  // servers evict such data from every cache.
  bool is_zen5 = false;
};

const CpuFeatures& get_cpu_features();

}  // namespace exactknn
