#include "platform/cpu.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace exactknn {
namespace {

#if defined(__x86_64__)
// This uses CPUID directly. On Windows, __builtin_cpu_supports needs a library that programs do not
// link, and <cpuid.h> conflicts with the system's <intrin.h>. Intel's manual defines the bits.
enum Leaf1Ecx { kFma = 12, kPopcnt = 23, kOsxsave = 27, kAvx = 28, kF16c = 29 };
enum Leaf7Ebx { kBmi = 3, kAvx2 = 5, kBmi2 = 8, k512F = 16, k512Dq = 17, k512Bw = 30, k512Vl = 31 };
enum Leaf7Ecx { k512Vnni = 11 };
enum Leaf7Part1Eax { kAvxVnni = 4 };
enum SavedRegisters { kXmm = 1, kYmm = 2, kMasks = 5, kZmm = 6, kUpperZmm = 7 };
constexpr unsigned kAmd = 0x68747541;  // The "Auth" of "AuthenticAMD".

#if defined(__APPLE__)
constexpr bool kSavesZmmOnDemand = true;  // macOS enables them when a thread first uses them.
#else
constexpr bool kSavesZmmOnDemand = false;
#endif

struct Leaf {
  unsigned eax, ebx, ecx, edx;
};

Leaf cpuid(unsigned leaf_index, unsigned subleaf_index = 0) {
  Leaf leaf;
  asm volatile("cpuid"
               : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx)
               : "a"(leaf_index), "c"(subleaf_index));
  return leaf;
}

bool has_bits(unsigned word, auto... bits) { return ((word >> bits & 1) && ...); }

// The register sets that the operating system saves on a context switch.
unsigned read_saved_registers() {
  unsigned low;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}
#endif

CpuFeatures detect_features() {
  CpuFeatures features;
#if defined(__x86_64__)
  const Leaf basic = cpuid(1), extended = cpuid(0).eax >= 7 ? cpuid(7) : Leaf{};
  const unsigned saved = has_bits(basic.ecx, kOsxsave) ? read_saved_registers() : 0;
  const bool ymm = has_bits(saved, kXmm, kYmm) && has_bits(basic.ecx, kAvx, kFma, kF16c, kPopcnt) &&
                   has_bits(extended.ebx, kAvx2, kBmi, kBmi2);
  const bool zmm = (kSavesZmmOnDemand || has_bits(saved, kMasks, kZmm, kUpperZmm)) &&
                   has_bits(extended.ebx, k512F, k512Bw, k512Dq, k512Vl) &&
                   has_bits(extended.ecx, k512Vnni);
  const bool vnni = extended.eax >= 1 && has_bits(cpuid(7, 1).eax, kAvxVnni);
  features.has_avx2 = ymm;
  features.has_avx_vnni = ymm && vnni;
  features.has_avx512_vnni = ymm && zmm;
  // Zen 5 is AMD's first core with AVX-VNNI.
  features.is_zen5 = features.has_avx_vnni && cpuid(0).ebx == kAmd;
#elif defined(__linux__)
  features.has_arm_dot_product = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__ARM_FEATURE_DOTPROD)
  features.has_arm_dot_product = true;
#endif
  return features;
}

}  // namespace

const CpuFeatures& get_cpu_features() {
  // Cached, because CPUID takes microseconds in a virtual machine.
  static const CpuFeatures features = detect_features();
  return features;
}

}  // namespace exactknn
