// Support for the -inl.h headers, which are compiled once for each instruction set.
//
// A file in targets/ defines these macros, then its SIMD primitives (targets/portable.cpp documents
// them), and then includes targets/kernel_table-inl.h:
//
//     EXACTKNN_TARGET           the namespace of the instruction set
//     EXACTKNN_TARGET_LANES     the number of 32-bit lanes in a vector
//     EXACTKNN_TARGET_FEATURES  the compiler's names of its features; undefined for the baseline
//
// An -inl.h header includes its dependencies first, and then puts its code between
// EXACTKNN_BEGIN_TARGET and EXACTKNN_END_TARGET. Never include anything between those two: its
// inline functions would get wide instructions, and the linker might pick that copy for every CPU.
#pragma once

#if !defined(EXACTKNN_TARGET)
#error "-inl.h headers can only be compiled through a file in targets/"
#endif

// For Microsoft's ABI, Clang before 19 omits from <immintrin.h> the instruction sets that the
// command line does not enable. These headers are in dependency order.
#if defined(_MSC_VER) && defined(__x86_64__) && __clang_major__ < 19
// clang-format off
#include <immintrin.h>
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
// clang-format on
#endif

#define EXACTKNN_PRAGMA(text) _Pragma(#text)

#if !defined(EXACTKNN_TARGET_FEATURES)
#define EXACTKNN_PUSH_FEATURES(features)
#define EXACTKNN_END_TARGET
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpragma-clang-attribute"  // Some headers define only constants.
#define EXACTKNN_PUSH_FEATURES(features) \
  EXACTKNN_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define EXACTKNN_END_TARGET EXACTKNN_PRAGMA(clang attribute pop)
#else
#define EXACTKNN_PUSH_FEATURES(features) \
  EXACTKNN_PRAGMA(GCC push_options) EXACTKNN_PRAGMA(GCC target(features))
#define EXACTKNN_END_TARGET EXACTKNN_PRAGMA(GCC pop_options)
#endif

#define EXACTKNN_BEGIN_TARGET EXACTKNN_PUSH_FEATURES(EXACTKNN_TARGET_FEATURES)

// A tile stays in registers only if all of its helper functions are inlined.
#define EXACTKNN_INLINE inline __attribute__((always_inline))
