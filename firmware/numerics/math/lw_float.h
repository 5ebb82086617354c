/* Basic float32 operations, and the compiler hints of the numerical loops. */
#ifndef LW_FLOAT_H
#define LW_FLOAT_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "lw_ieee.h"

#if defined(__GNUC__) && !defined(LW_UNOPTIMISED)
#define LW_INLINE static inline __attribute__((always_inline))
#define LW_NOINLINE static __attribute__((noinline, unused))
#define LW_PRAGMA(text) _Pragma(#text)
#define LW_UNROLL(count) LW_PRAGMA(GCC unroll count)
/* A compiler barrier. It forces reloads of values that would otherwise be spilled to the stack at twice the cost. */
#define LW_COMPILER_BARRIER(array) __asm__ volatile("" : : "r"(array) : "memory")
#else
#define LW_INLINE static inline
#define LW_NOINLINE static inline
#define LW_UNROLL(count)
#define LW_COMPILER_BARRIER(array)
#endif

/* a * b + c. Every fused operation is explicit, because compilers differ in which they would fuse. */
#ifdef LW_UNFUSED
LW_INLINE float lw_fma(float a, float b, float c) { return a * b + c; }
#else
LW_INLINE float lw_fma(float a, float b, float c) { return fmaf(a, b, c); }
#endif

LW_INLINE uint32_t lw_get_bits(float value)
{
    const union {
        float value;
        uint32_t bits;
    } word = {.value = value};
    return word.bits;
}

LW_INLINE float lw_from_bits(uint32_t bits)
{
    const union {
        float value;
        uint32_t bits;
    } word = {.bits = bits};
    return word.value;
}

/* a * b + c for a c close to -a * b, without the product's rounding error. */
LW_INLINE float lw_fma_exact(float a, float b, float c)
{
#ifdef LW_UNFUSED
    /* Products of 12-bit halves are exact. */
    const float a_high = lw_from_bits(lw_get_bits(a) & 0xFFFFF000u);
    const float b_high = lw_from_bits(lw_get_bits(b) & 0xFFFFF000u);
    const float a_low = a - a_high;
    const float b_low = b - b_high;
    return (((a_high * b_high + c) + a_high * b_low) + a_low * b_high) + a_low * b_low;
#else
    return fmaf(a, b, c);
#endif
}

/* coefficients[0] + coefficients[1] * x + ..., by Horner's rule. */
LW_INLINE float lw_evaluate_polynomial(const float *coefficients, int count, float x)
{
    float sum = coefficients[count - 1];
    LW_UNROLL(8)
    for (int i = count - 2; i >= 0; i--) {
        sum = lw_fma(sum, x, coefficients[i]);
    }
    return sum;
}

/* NaN for a `sign` that is NaN, whose sign bit depends on the processor. */
LW_INLINE float lw_copysign(float magnitude, float sign) { return sign == sign ? copysignf(magnitude, sign) : sign; }

LW_INLINE bool lw_is_finite(float value) { return fabsf(value) <= FLT_MAX; }
/* If either argument is NaN, these two return `a`. */
LW_INLINE float lw_min(float a, float b) { return b < a ? b : a; }
LW_INLINE float lw_max(float a, float b) { return b > a ? b : a; }
LW_INLINE float lw_clamp(float value, float low, float high) { return lw_min(lw_max(value, low), high); }
LW_INLINE float lw_sign(float value) { return value > 0.0f ? 1.0f : (value < 0.0f ? -1.0f : value); }

/* Unrolled so far that a short array stays in registers. */
LW_INLINE bool lw_are_all_finite(const float *values, int count)
{
    float sum = 0.0f; /* zero times an infinity or a NaN is NaN */
    LW_UNROLL(16)
    for (int i = 0; i < count; i++) {
        sum = lw_fma(values[i], 0.0f, sum);
    }
    return sum == 0.0f;
}

/* A loop of words, because the memcpy of small C libraries moves bytes. The arrays may overlap if `target`
 * is the lower. */
LW_INLINE void lw_copy(float *target, const float *source, int count)
{
    LW_UNROLL(16)
    for (int i = 0; i < count; i++) {
        target[i] = source[i];
    }
}

#endif
