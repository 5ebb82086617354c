/* Internal to the library. Its public API is in dc_motor_controller.h. */
#define DC_MOTOR_UNFUSED 1
/* Basic float32 operations, and the compiler hints of the numerical loops. */
#ifndef DC_MOTOR_FLOAT_H
#define DC_MOTOR_FLOAT_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_ieee.h"

#if defined(__GNUC__) && !defined(DC_MOTOR_UNOPTIMISED)
#define DC_MOTOR_INLINE static inline __attribute__((always_inline))
#define DC_MOTOR_NOINLINE static __attribute__((noinline, unused))
#define DC_MOTOR_PRAGMA(text) _Pragma(#text)
#define DC_MOTOR_UNROLL(count) DC_MOTOR_PRAGMA(GCC unroll count)
/* A compiler barrier. It forces reloads of values that would otherwise be spilled to the stack at twice the cost. */
#define DC_MOTOR_COMPILER_BARRIER(array) __asm__ volatile("" : : "r"(array) : "memory")
#else
#define DC_MOTOR_INLINE static inline
#define DC_MOTOR_NOINLINE static inline
#define DC_MOTOR_UNROLL(count)
#define DC_MOTOR_COMPILER_BARRIER(array)
#endif

/* a * b + c. Every fused operation is explicit, because compilers differ in which they would fuse. */
#ifdef DC_MOTOR_UNFUSED
DC_MOTOR_INLINE float dc_motor_fma(float a, float b, float c) { return a * b + c; }
#else
DC_MOTOR_INLINE float dc_motor_fma(float a, float b, float c) { return fmaf(a, b, c); }
#endif

DC_MOTOR_INLINE uint32_t dc_motor_get_bits(float value)
{
    const union {
        float value;
        uint32_t bits;
    } word = {.value = value};
    return word.bits;
}

DC_MOTOR_INLINE float dc_motor_from_bits(uint32_t bits)
{
    const union {
        float value;
        uint32_t bits;
    } word = {.bits = bits};
    return word.value;
}

/* a * b + c for a c close to -a * b, without the product's rounding error. */
DC_MOTOR_INLINE float dc_motor_fma_exact(float a, float b, float c)
{
#ifdef DC_MOTOR_UNFUSED
    /* Products of 12-bit halves are exact. */
    const float a_high = dc_motor_from_bits(dc_motor_get_bits(a) & 0xFFFFF000u);
    const float b_high = dc_motor_from_bits(dc_motor_get_bits(b) & 0xFFFFF000u);
    const float a_low = a - a_high;
    const float b_low = b - b_high;
    return (((a_high * b_high + c) + a_high * b_low) + a_low * b_high) + a_low * b_low;
#else
    return fmaf(a, b, c);
#endif
}

/* coefficients[0] + coefficients[1] * x + ..., by Horner's rule. */
DC_MOTOR_INLINE float dc_motor_evaluate_polynomial(const float *coefficients, int count, float x)
{
    float sum = coefficients[count - 1];
    DC_MOTOR_UNROLL(8)
    for (int i = count - 2; i >= 0; i--) {
        sum = dc_motor_fma(sum, x, coefficients[i]);
    }
    return sum;
}

/* NaN for a `sign` that is NaN, whose sign bit depends on the processor. */
DC_MOTOR_INLINE float dc_motor_copysign(float magnitude, float sign) { return sign == sign ? copysignf(magnitude, sign) : sign; }

DC_MOTOR_INLINE bool dc_motor_is_finite(float value) { return fabsf(value) <= FLT_MAX; }
/* If either argument is NaN, these two return `a`. */
DC_MOTOR_INLINE float dc_motor_min(float a, float b) { return b < a ? b : a; }
DC_MOTOR_INLINE float dc_motor_max(float a, float b) { return b > a ? b : a; }
DC_MOTOR_INLINE float dc_motor_clamp(float value, float low, float high) { return dc_motor_min(dc_motor_max(value, low), high); }
DC_MOTOR_INLINE float dc_motor_sign(float value) { return value > 0.0f ? 1.0f : (value < 0.0f ? -1.0f : value); }

/* Unrolled so far that a short array stays in registers. */
DC_MOTOR_INLINE bool dc_motor_are_all_finite(const float *values, int count)
{
    float sum = 0.0f; /* zero times an infinity or a NaN is NaN */
    DC_MOTOR_UNROLL(16)
    for (int i = 0; i < count; i++) {
        sum = dc_motor_fma(values[i], 0.0f, sum);
    }
    return sum == 0.0f;
}

/* A loop of words, because the memcpy of small C libraries moves bytes. The arrays may overlap if `target`
 * is the lower. */
DC_MOTOR_INLINE void dc_motor_copy(float *target, const float *source, int count)
{
    DC_MOTOR_UNROLL(16)
    for (int i = 0; i < count; i++) {
        target[i] = source[i];
    }
}

#endif
