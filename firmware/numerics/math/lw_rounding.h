/* Rounding to integers, and remainders. All results are exact. */
#ifndef LW_ROUNDING_H
#define LW_ROUNDING_H

#include "lw_float.h"

static inline float lw_floor(float x)
{
    if (!(fabsf(x) < 0x1p23f)) {
        return x;
    }
    const float truncated = copysignf((float)(int32_t)x, x);
    return truncated > x ? truncated - 1.0f : truncated;
}

static inline float lw_ceil(float x) { return -lw_floor(-x); }

/* |x| = significand * 2^(exponent - 150). */
typedef struct {
    uint32_t significand, exponent;
} lw_float_parts_t;

LW_INLINE lw_float_parts_t lw_split_float(float x)
{
    const uint32_t bits = lw_get_bits(x) & 0x7FFFFFFFu;
    return bits >> 23 ? (lw_float_parts_t){(bits & 0x007FFFFFu) | 0x00800000u, bits >> 23}
                      : (lw_float_parts_t){bits, 1u};
}

/* Long division of the significands, with one iteration for each 8 bits of x / y. */
LW_NOINLINE float lw_fmod(float x, float y)
{
    if (!lw_is_finite(x) || !(fabsf(y) > 0.0f)) {
        return NAN;
    }
    if (fabsf(x) < fabsf(y)) {
        return x;
    }
    const lw_float_parts_t dividend = lw_split_float(x);
    const lw_float_parts_t divisor = lw_split_float(y);
    const uint32_t bit_count = dividend.exponent - divisor.exponent;
    uint32_t remainder = (dividend.significand << bit_count % 8u) % divisor.significand;
    for (uint32_t i = 0; i < bit_count / 8u; i++) {
        remainder = (remainder << 8) % divisor.significand;
    }
    return copysignf((float)remainder * 0x1p-23f * lw_from_bits(divisor.exponent << 23), x);
}

/* x - n y for the integer n nearest to x / y. A tie goes to the even n. */
LW_NOINLINE float lw_remainder(float x, float y)
{
    const float divisor = fabsf(y);
    float remainder = lw_fmod(fabsf(x), 2.0f * divisor);
    if (2.0f * remainder > divisor) {
        remainder -= divisor;
        if (2.0f * remainder >= divisor) {
            remainder -= divisor;
        }
    }
    return lw_get_bits(x) >> 31 ? -remainder : remainder;
}

#endif
