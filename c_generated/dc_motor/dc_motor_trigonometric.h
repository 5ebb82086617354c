/* Internal to the library. Its public API is in dc_motor_controller.h. */
#define DC_MOTOR_UNFUSED 1
/* Trigonometric functions, their inverses and hypot. dc_motor_math.h states their accuracy. */
#ifndef DC_MOTOR_TRIGONOMETRIC_H
#define DC_MOTOR_TRIGONOMETRIC_H

#include "dc_motor_float.h"

/* pi / 2 in two parts. */
#define DC_MOTOR_HALF_PI_HIGH 1.57079637f
#define DC_MOTOR_HALF_PI_LOW (-4.37113901e-8f)

/* An angle as quadrant * pi / 2 + remainder, with |remainder| up to pi / 4. `quadrant` is modulo 4. */
typedef struct {
    uint32_t quadrant;
    float remainder;
} dc_motor_reduced_angle_t;

/* Payne-Hanek reduction in integers, for any |angle| from 0.5 on. The remainder is within 1 ulp. */
DC_MOTOR_INLINE dc_motor_reduced_angle_t dc_motor_reduce_angle(float angle)
{
    /* The binary digits of 2 / pi, after one word for its integer part. */
    static const uint32_t two_over_pi[] = {
        0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu};
    const uint32_t bits = dc_motor_get_bits(angle);
    const uint64_t significand = (bits & 0x007FFFFFu) | 0x00800000u;
    /* The digits before this one contribute only full turns. */
    const uint32_t first_digit = (bits >> 23 & 0xFFu) - 120u;
    const uint32_t *words = two_over_pi + first_digit / 32u;
    const uint32_t shift = first_digit % 32u;
    uint32_t window[3];
    DC_MOTOR_UNROLL(3)
    for (int i = 0; i < 3; i++) {
        window[i] = words[i] << shift | words[i + 1] >> 1 >> (31u - shift);
    }
    /* In fixed point, with 62 fractional bits. */
    uint64_t quadrants = (significand * window[0] << 32) + significand * window[1] + (significand * window[2] >> 32);
    quadrants = bits >> 31 ? 0u - quadrants : quadrants;
    const uint32_t is_rounded_up = (uint32_t)(quadrants >> 61) & 1u;
    const uint64_t fraction = is_rounded_up ? 0u - (quadrants << 2) : quadrants << 2;
    const uint64_t half_pi = 0xC90FDAA2u; /* with 31 fractional bits, which gives the product 63 */
    const uint64_t radians = (fraction >> 32) * half_pi + ((fraction & 0xFFFFFFFFu) * half_pi >> 32);
    const float high = (float)(uint32_t)(radians >> 40) * 0x1p-23f;
    const float magnitude = high + (float)(uint32_t)(radians >> 8) * 0x1p-55f;
    const float zero_or_nan = angle - angle;
    return (dc_motor_reduced_angle_t){
        (uint32_t)(quadrants >> 62) + is_rounded_up, (is_rounded_up ? -magnitude : magnitude) + zero_or_nan};
}

typedef struct {
    float sine, cosine;
} dc_motor_sincos_t;

DC_MOTOR_INLINE dc_motor_sincos_t dc_motor_sincos_reduced(dc_motor_reduced_angle_t angle)
{
    const float r = angle.remainder;
    const float s = r * r;
    const float sine = dc_motor_fma(r * s, dc_motor_fma(s, dc_motor_fma(s, -1.95093821e-4f, 8.33211799e-3f), -0.166666539f), r);
    const float cosine = dc_motor_fma(s, dc_motor_fma(s, dc_motor_fma(s, -1.35907112e-3f, 4.16557541e-2f), -0.499998857f), 1.0f);
    const dc_motor_sincos_t half = angle.quadrant & 1u ? (dc_motor_sincos_t){cosine, -sine} : (dc_motor_sincos_t){sine, cosine};
    return angle.quadrant & 2u ? (dc_motor_sincos_t){-half.sine, -half.cosine} : half;
}

DC_MOTOR_NOINLINE dc_motor_sincos_t dc_motor_sincos_large(float angle) { return dc_motor_sincos_reduced(dc_motor_reduce_angle(angle)); }

/* The absolute error is below 2e-7. Up to 2^17 rad, separate multiply-adds add the angle's rounding error. */
static inline dc_motor_sincos_t dc_motor_sincos(float angle)
{
    if (dc_motor_get_bits(angle) << 1 >= 0x48000000u << 1) { /* |angle| >= 2^17 */
        return dc_motor_sincos_large(angle);
    }
    /* Adding 1.5 * 2^23 rounds to an integer count of quadrants, and leaves that count in the low bits. */
    const float shifted = dc_motor_fma(angle, 0.636619772f, 12582912.0f);
    const float quadrants = shifted - 12582912.0f;
    const float r = dc_motor_fma(quadrants, -DC_MOTOR_HALF_PI_LOW, dc_motor_fma(quadrants, -DC_MOTOR_HALF_PI_HIGH, angle));
    return dc_motor_sincos_reduced((dc_motor_reduced_angle_t){dc_motor_get_bits(shifted), r});
}

DC_MOTOR_NOINLINE float dc_motor_tan(float x)
{
    static const float coefficients[] = {
        0.33333156f, 0.13338836f, 0.0534082f, 0.024441391f, 0.0031014823f, 0.009396526f};
    const dc_motor_reduced_angle_t angle = fabsf(x) > 0.785398163f ? dc_motor_reduce_angle(x) : (dc_motor_reduced_angle_t){0u, x};
    const float r = angle.remainder;
    const float square = r * r;
    const float tangent = dc_motor_fma(r * square, dc_motor_evaluate_polynomial(coefficients, 6, square), r);
    return angle.quadrant & 1u ? -1.0f / tangent : tangent;
}

/* asin(x) for |x| up to 0.5. */
DC_MOTOR_INLINE float dc_motor_asin_reduced(float x, float square)
{
    static const float coefficients[] = {0.16666752f, 0.074953094f, 0.045469154f, 0.024184737f, 0.042158417f};
    return dc_motor_fma(x * square, dc_motor_evaluate_polynomial(coefficients, 5, square), x);
}

/* acos(x) for x from 0.5 on, by the half-angle formula. */
DC_MOTOR_INLINE float dc_motor_acos_reduced(float x)
{
    const float square = 0.5f * (1.0f - x);
    return 2.0f * dc_motor_asin_reduced(sqrtf(square), square);
}

DC_MOTOR_NOINLINE float dc_motor_asin(float x)
{
    if (fabsf(x) <= 0.5f) {
        return dc_motor_asin_reduced(x, x * x);
    }
    return copysignf((DC_MOTOR_HALF_PI_HIGH - dc_motor_acos_reduced(fabsf(x))) + DC_MOTOR_HALF_PI_LOW, x);
}

DC_MOTOR_NOINLINE float dc_motor_acos(float x)
{
    if (fabsf(x) <= 0.5f) {
        return DC_MOTOR_HALF_PI_HIGH + (DC_MOTOR_HALF_PI_LOW - dc_motor_asin_reduced(x, x * x));
    }
    const float angle = dc_motor_acos_reduced(fabsf(x));
    return x > 0.0f ? angle : 2.0f * DC_MOTOR_HALF_PI_HIGH + (2.0f * DC_MOTOR_HALF_PI_LOW - angle);
}

/* atan(x) for an x that is not negative, as an offset plus the arctangent of at most tan(pi / 8). */
DC_MOTOR_INLINE float dc_motor_atan_positive(float x)
{
    static const float coefficients[] = {-0.3333295f, 0.1997773f, -0.13877852f, 0.08054182f};
    float quadrants = 0.0f;
    if (x > 2.41421356f) {
        quadrants = 1.0f;
        x = -1.0f / x;
    } else if (x > 0.414213562f) {
        quadrants = 0.5f;
        x = (x - 1.0f) / (x + 1.0f);
    }
    const float square = x * x;
    const float tail = dc_motor_fma(x * square, dc_motor_evaluate_polynomial(coefficients, 4, square), quadrants * DC_MOTOR_HALF_PI_LOW);
    return dc_motor_fma(quadrants, DC_MOTOR_HALF_PI_HIGH, x + tail);
}

DC_MOTOR_NOINLINE float dc_motor_atan(float x) { return copysignf(dc_motor_atan_positive(fabsf(x)), x); }

DC_MOTOR_NOINLINE float dc_motor_atan2(float y, float x)
{
    float ratio = fabsf(y / x);
    if (fabsf(y) == fabsf(x)) { /* also two zeros or two infinities */
        ratio = y == 0.0f ? 0.0f : 1.0f;
    }
    const float angle = dc_motor_atan_positive(ratio);
    return copysignf(dc_motor_get_bits(x) >> 31 ? 2.0f * DC_MOTOR_HALF_PI_HIGH + (2.0f * DC_MOTOR_HALF_PI_LOW - angle) : angle, y);
}

DC_MOTOR_NOINLINE float dc_motor_hypot(float x, float y)
{
    const float sum = dc_motor_fma(x, x, y * y);
    if (sum > 0x1p-100f && sum <= FLT_MAX) {
        return sqrtf(sum);
    }
    if (fabsf(x) > FLT_MAX || fabsf(y) > FLT_MAX) {
        return INFINITY;
    }
    /* The squares overflowed or underflowed. */
    const float scale = sum > 1.0f ? 0x1p-70f : 0x1p100f;
    x *= scale;
    y *= scale;
    return sqrtf(dc_motor_fma(x, x, y * y)) / scale;
}

#endif
