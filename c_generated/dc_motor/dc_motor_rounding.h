/* Internal to the library. Its public API is in dc_motor_controller.h. */
#define DC_MOTOR_UNFUSED 1
/* Rounding to integers, and remainders. All results are exact. */
#ifndef DC_MOTOR_ROUNDING_H
#define DC_MOTOR_ROUNDING_H

#include "dc_motor_float.h"

static inline float dc_motor_floor(float x)
{
    if (!(fabsf(x) < 0x1p23f)) {
        return x;
    }
    const float truncated = copysignf((float)(int32_t)x, x);
    return truncated > x ? truncated - 1.0f : truncated;
}

static inline float dc_motor_ceil(float x) { return -dc_motor_floor(-x); }

/* |x| = significand * 2^(exponent - 150). */
typedef struct {
    uint32_t significand, exponent;
} dc_motor_float_parts_t;

DC_MOTOR_INLINE dc_motor_float_parts_t dc_motor_split_float(float x)
{
    const uint32_t bits = dc_motor_get_bits(x) & 0x7FFFFFFFu;
    return bits >> 23 ? (dc_motor_float_parts_t){(bits & 0x007FFFFFu) | 0x00800000u, bits >> 23}
                      : (dc_motor_float_parts_t){bits, 1u};
}

/* Long division of the significands, with one iteration for each 8 bits of x / y. */
DC_MOTOR_NOINLINE float dc_motor_fmod(float x, float y)
{
    if (!dc_motor_is_finite(x) || !(fabsf(y) > 0.0f)) {
        return NAN;
    }
    if (fabsf(x) < fabsf(y)) {
        return x;
    }
    const dc_motor_float_parts_t dividend = dc_motor_split_float(x);
    const dc_motor_float_parts_t divisor = dc_motor_split_float(y);
    const uint32_t bit_count = dividend.exponent - divisor.exponent;
    uint32_t remainder = (dividend.significand << bit_count % 8u) % divisor.significand;
    for (uint32_t i = 0; i < bit_count / 8u; i++) {
        remainder = (remainder << 8) % divisor.significand;
    }
    return copysignf((float)remainder * 0x1p-23f * dc_motor_from_bits(divisor.exponent << 23), x);
}

/* x - n y for the integer n nearest to x / y. A tie goes to the even n. */
DC_MOTOR_NOINLINE float dc_motor_remainder(float x, float y)
{
    const float divisor = fabsf(y);
    float remainder = dc_motor_fmod(fabsf(x), 2.0f * divisor);
    if (2.0f * remainder > divisor) {
        remainder -= divisor;
        if (2.0f * remainder >= divisor) {
            remainder -= divisor;
        }
    }
    return dc_motor_get_bits(x) >> 31 ? -remainder : remainder;
}

#endif
