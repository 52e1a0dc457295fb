// The choice among the builds of the kernels.
#pragma once

#include <vector>

#include "kernels.hpp"

namespace primitives {

// The builds that this processor can run, the best last.
inline std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> found{&portable_kernels};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back(&avx2_kernels);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("bmi2"))
    found.push_back(&avx512_kernels);
#endif
  return found;
}

}  // namespace primitives
