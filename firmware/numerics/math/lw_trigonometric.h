/* Trigonometric functions, their inverses and hypot. lw_math.h states their accuracy. */
#ifndef LW_TRIGONOMETRIC_H
#define LW_TRIGONOMETRIC_H

#include "lw_float.h"

/* pi / 2 in two parts. */
#define LW_HALF_PI_HIGH 1.57079637f
#define LW_HALF_PI_LOW (-4.37113901e-8f)

/* An angle as quadrant * pi / 2 + remainder, with |remainder| up to pi / 4. `quadrant` is modulo 4. */
typedef struct {
    uint32_t quadrant;
    float remainder;
} lw_reduced_angle_t;

/* Payne-Hanek reduction in integers, for any |angle| from 0.5 on. The remainder is within 1 ulp. */
LW_INLINE lw_reduced_angle_t lw_reduce_angle(float angle)
{
    /* The binary digits of 2 / pi, after one word for its integer part. */
    static const uint32_t two_over_pi[] = {
        0x00000000u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u, 0xFE5163ABu};
    const uint32_t bits = lw_get_bits(angle);
    const uint64_t significand = (bits & 0x007FFFFFu) | 0x00800000u;
    /* The digits before this one contribute only full turns. */
    const uint32_t first_digit = (bits >> 23 & 0xFFu) - 120u;
    const uint32_t *words = two_over_pi + first_digit / 32u;
    const uint32_t shift = first_digit % 32u;
    uint32_t window[3];
    LW_UNROLL(3)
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
    return (lw_reduced_angle_t){
        (uint32_t)(quadrants >> 62) + is_rounded_up, (is_rounded_up ? -magnitude : magnitude) + zero_or_nan};
}

typedef struct {
    float sine, cosine;
} lw_sincos_t;

LW_INLINE lw_sincos_t lw_sincos_reduced(lw_reduced_angle_t angle)
{
    const float r = angle.remainder;
    const float s = r * r;
    const float sine = lw_fma(r * s, lw_fma(s, lw_fma(s, -1.95093821e-4f, 8.33211799e-3f), -0.166666539f), r);
    const float cosine = lw_fma(s, lw_fma(s, lw_fma(s, -1.35907112e-3f, 4.16557541e-2f), -0.499998857f), 1.0f);
    const lw_sincos_t half = angle.quadrant & 1u ? (lw_sincos_t){cosine, -sine} : (lw_sincos_t){sine, cosine};
    return angle.quadrant & 2u ? (lw_sincos_t){-half.sine, -half.cosine} : half;
}

LW_NOINLINE lw_sincos_t lw_sincos_large(float angle) { return lw_sincos_reduced(lw_reduce_angle(angle)); }

/* The absolute error is below 2e-7. Up to 2^17 rad, separate multiply-adds add the angle's rounding error. */
static inline lw_sincos_t lw_sincos(float angle)
{
    if (lw_get_bits(angle) << 1 >= 0x48000000u << 1) { /* |angle| >= 2^17 */
        return lw_sincos_large(angle);
    }
    /* Adding 1.5 * 2^23 rounds to an integer count of quadrants, and leaves that count in the low bits. */
    const float shifted = lw_fma(angle, 0.636619772f, 12582912.0f);
    const float quadrants = shifted - 12582912.0f;
    const float r = lw_fma(quadrants, -LW_HALF_PI_LOW, lw_fma(quadrants, -LW_HALF_PI_HIGH, angle));
    return lw_sincos_reduced((lw_reduced_angle_t){lw_get_bits(shifted), r});
}

LW_NOINLINE float lw_tan(float x)
{
    static const float coefficients[] = {
        0.33333156f, 0.13338836f, 0.0534082f, 0.024441391f, 0.0031014823f, 0.009396526f};
    const lw_reduced_angle_t angle = fabsf(x) > 0.785398163f ? lw_reduce_angle(x) : (lw_reduced_angle_t){0u, x};
    const float r = angle.remainder;
    const float square = r * r;
    const float tangent = lw_fma(r * square, lw_evaluate_polynomial(coefficients, 6, square), r);
    return angle.quadrant & 1u ? -1.0f / tangent : tangent;
}

/* asin(x) for |x| up to 0.5. */
LW_INLINE float lw_asin_reduced(float x, float square)
{
    static const float coefficients[] = {0.16666752f, 0.074953094f, 0.045469154f, 0.024184737f, 0.042158417f};
    return lw_fma(x * square, lw_evaluate_polynomial(coefficients, 5, square), x);
}

/* acos(x) for x from 0.5 on, by the half-angle formula. */
LW_INLINE float lw_acos_reduced(float x)
{
    const float square = 0.5f * (1.0f - x);
    return 2.0f * lw_asin_reduced(sqrtf(square), square);
}

LW_NOINLINE float lw_asin(float x)
{
    if (fabsf(x) <= 0.5f) {
        return lw_asin_reduced(x, x * x);
    }
    return copysignf((LW_HALF_PI_HIGH - lw_acos_reduced(fabsf(x))) + LW_HALF_PI_LOW, x);
}

LW_NOINLINE float lw_acos(float x)
{
    if (fabsf(x) <= 0.5f) {
        return LW_HALF_PI_HIGH + (LW_HALF_PI_LOW - lw_asin_reduced(x, x * x));
    }
    const float angle = lw_acos_reduced(fabsf(x));
    return x > 0.0f ? angle : 2.0f * LW_HALF_PI_HIGH + (2.0f * LW_HALF_PI_LOW - angle);
}

/* atan(x) for an x that is not negative, as an offset plus the arctangent of at most tan(pi / 8). */
LW_INLINE float lw_atan_positive(float x)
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
    const float tail = lw_fma(x * square, lw_evaluate_polynomial(coefficients, 4, square), quadrants * LW_HALF_PI_LOW);
    return lw_fma(quadrants, LW_HALF_PI_HIGH, x + tail);
}

LW_NOINLINE float lw_atan(float x) { return copysignf(lw_atan_positive(fabsf(x)), x); }

LW_NOINLINE float lw_atan2(float y, float x)
{
    float ratio = fabsf(y / x);
    if (fabsf(y) == fabsf(x)) { /* also two zeros or two infinities */
        ratio = y == 0.0f ? 0.0f : 1.0f;
    }
    const float angle = lw_atan_positive(ratio);
    return copysignf(lw_get_bits(x) >> 31 ? 2.0f * LW_HALF_PI_HIGH + (2.0f * LW_HALF_PI_LOW - angle) : angle, y);
}

LW_NOINLINE float lw_hypot(float x, float y)
{
    const float sum = lw_fma(x, x, y * y);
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
    return sqrtf(lw_fma(x, x, y * y)) / scale;
}

#endif
