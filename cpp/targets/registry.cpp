// The list of instruction sets, and the choice among them at run time.
#include "platform/cpu.h"
#include "platform/errors.h"
#include "simd/kernels.h"

// The instruction sets of this architecture, fastest first, each with its condition on CpuFeatures.
// clang-format off
#if defined(__x86_64__)
#define EXACTKNN_FOR_EACH_TARGET(X) \
  X(avx512, cpu.has_avx512_vnni)    \
  X(avxvnni, cpu.has_avx_vnni)      \
  X(avx2, cpu.has_avx2)             \
  X(portable, true)
#else
#define EXACTKNN_FOR_EACH_TARGET(X) \
  X(neon, cpu.has_arm_dot_product)  \
  X(portable, true)
#endif

namespace exactknn {

#define EXACTKNN_DECLARE_TARGET(name, is_supported) namespace name { extern const Kernels kKernels; }
EXACTKNN_FOR_EACH_TARGET(EXACTKNN_DECLARE_TARGET)
// clang-format on

namespace {

struct Target {
  std::string_view name;
  const Kernels* kernels;
};

std::vector<Target> find_supported_targets() {
  const CpuFeatures& cpu = get_cpu_features();
  std::vector<Target> targets;
#define EXACTKNN_ADD_TARGET(name, is_supported) \
  if (is_supported) targets.push_back({#name, &name::kKernels});
  EXACTKNN_FOR_EACH_TARGET(EXACTKNN_ADD_TARGET)
  return targets;
}

const std::vector<Target>& get_supported_targets() {
  // Never destroyed, because a search on another thread may outlive main().
  static const auto* targets = new std::vector<Target>(find_supported_targets());
  return *targets;
}

}  // namespace

std::vector<std::string_view> list_instruction_sets() {
  std::vector<std::string_view> names;
  for (const Target& target : get_supported_targets()) names.push_back(target.name);
  return names;
}

const Kernels& get_kernels(std::string_view name) {
  for (const Target& target : get_supported_targets()) {
    if (name.empty() || name == target.name) return *target.kernels;
  }
  throw_error("this CPU does not support an instruction set named '", name, "'");
}

}  // namespace exactknn
