/* Exponentials, logarithms, powers, hyperbolic functions and erf. lw_math.h states their accuracy. */
#ifndef LW_EXPONENTIAL_H
#define LW_EXPONENTIAL_H

#include "lw_float.h"

/* ln 2 in two parts. The first has 15 bits, so its product with an exponent is exact. */
#define LW_LN2_HIGH 0.693145751953125f
#define LW_LN2_LOW 1.42860682e-6f

/* A minimax rational fit, within 7e-7 of tanh. */
LW_INLINE float lw_tanh(float x)
{
    const float s = x * x;
    if (s > 56.25f) {
        return x > 0.0f ? 1.0f : -1.0f;
    }
    const float above = ((s + 250.873764f) * s + 10852.7158f) * s + 83682.8906f;
    const float below = (((s + 933.218506f) * s + 91299.75f) * s + 1760966.75f) * s + 3803209.75f;
    return 45.4478733f * x * above / below;
}

/* Within 4e-7 of its value. It is zero below -87 and infinite above 88. */
LW_INLINE float lw_exp(float x)
{
    if (fabsf(x) > 87.0f && (x < 0.0f || x > 88.0f)) {
        return x < 0.0f ? 0.0f : x * FLT_MAX;
    }
    /* Adding 1.5 * 2^23 rounds to an integer power of two, which then moves from the low bits to the exponent. */
    union {
        float value;
        uint32_t bits;
    } power = {lw_fma(x, 1.44269504f, 12582912.0f)};
    const float doublings = power.value - 12582912.0f;
    const float r = lw_fma(doublings, 2.12194440e-4f, lw_fma(doublings, -0.693359375f, x));
    const float tail = lw_fma(r, lw_fma(r, lw_fma(r, 0.00833388418f, 0.041898787f), 0.166668862f), 0.499991417f);
    power.bits = (power.bits + 127u) << 23;
    return lw_fma(r, lw_fma(r, tail, 1.0f), 1.0f) * power.value;
}

/* exp(x) = 2^exponent * (1 + fraction). */
typedef struct {
    int32_t exponent;
    float fraction;
} lw_exp_parts_t;

/* The parts of exp(high + low), for |high| below 128 and a much smaller `low`. */
LW_INLINE lw_exp_parts_t lw_split_exp(float high, float low)
{
    static const float coefficients[] = {0.49999997f, 0.16666546f, 0.041667435f, 0.008366261f, 0.0013870659f};
    const float shifted = lw_fma(high, 1.44269504f, 12582912.0f);
    const float exponent = shifted - 12582912.0f;
    const float r = lw_fma(exponent, -LW_LN2_HIGH, high) + lw_fma(exponent, -LW_LN2_LOW, low);
    return (lw_exp_parts_t){(int32_t)exponent, lw_fma(r * r, lw_evaluate_polynomial(coefficients, 5, r), r)};
}

/* 2^exponent, for an exponent from -126 to 127. */
LW_INLINE float lw_exp2_integer(int32_t exponent) { return lw_from_bits((uint32_t)(exponent + 127) << 23); }

/* Scales in two steps, so that the result may be subnormal or overflow. */
LW_INLINE float lw_join_exp(lw_exp_parts_t parts)
{
    const int32_t half_exponent = parts.exponent / 2;
    return (1.0f + parts.fraction) * lw_exp2_integer(half_exponent) * lw_exp2_integer(parts.exponent - half_exponent);
}

LW_NOINLINE float lw_expm1(float x)
{
    if (!(fabsf(x) < 89.0f)) {
        return x < 0.0f ? -1.0f : x * FLT_MAX;
    }
    const lw_exp_parts_t parts = lw_split_exp(x, 0.0f);
    if (parts.exponent < -24 || parts.exponent > 24) {
        return lw_join_exp(parts) - 1.0f;
    }
    const float scale = lw_exp2_integer(parts.exponent);
    return copysignf(lw_fma(scale, parts.fraction, scale - 1.0f), x);
}

/* exp(x) / 2, for an x that is not negative. */
LW_INLINE float lw_compute_half_exp(float x)
{
    if (!(x < 90.0f)) {
        return x * FLT_MAX;
    }
    lw_exp_parts_t parts = lw_split_exp(x, 0.0f);
    parts.exponent--;
    return lw_join_exp(parts);
}

LW_NOINLINE float lw_sinh(float x)
{
    static const float taylor_coefficients[] = {1.0f / 6.0f, 1.0f / 120.0f, 1.0f / 5040.0f, 1.0f / 362880.0f};
    const float magnitude = fabsf(x);
    if (magnitude < 1.0f) {
        const float square = x * x;
        return lw_fma(x * square, lw_evaluate_polynomial(taylor_coefficients, 4, square), x);
    }
    const float half_exp = lw_compute_half_exp(magnitude);
    return copysignf(half_exp - 0.25f / half_exp, x);
}

LW_NOINLINE float lw_cosh(float x)
{
    const float half_exp = lw_compute_half_exp(fabsf(x));
    return half_exp + 0.25f / half_exp;
}

/* x = 2^exponent * (1 + fraction), with 1 + fraction from sqrt(1/2) to sqrt(2). */
typedef struct {
    float exponent, fraction;
} lw_log_parts_t;

/* For a finite x greater than 0. */
LW_INLINE lw_log_parts_t lw_split_log(float x)
{
    const uint32_t root_half_bits = 0x3F3504F3u;
    int32_t bias = 127;
    if (lw_get_bits(x) < 0x00800000u) { /* subnormal */
        x *= 0x1p23f;
        bias += 23;
    }
    const uint32_t bits = lw_get_bits(x) + (0x3F800000u - root_half_bits);
    const float significand = lw_from_bits((bits & 0x007FFFFFu) + root_half_bits);
    return (lw_log_parts_t){(float)((int32_t)(bits >> 23) - bias), significand - 1.0f};
}

/* With s = f / (2 + f), log(1 + f) = 2 s + s * this function of s^2. */
LW_INLINE float lw_evaluate_log_tail(float square)
{
    static const float coefficients[] = {0.6666666f, 0.40000972f, 0.28498784f, 0.24279206f};
    return square * lw_evaluate_polynomial(coefficients, 4, square);
}

LW_INLINE float lw_join_log(lw_log_parts_t parts)
{
    const float f = parts.fraction;
    const float s = f / (2.0f + f);
    const float log_significand = lw_fma(s, lw_evaluate_log_tail(s * s) - f, f); /* 2 s = f - s f */
    return lw_fma(parts.exponent, LW_LN2_HIGH, lw_fma(parts.exponent, LW_LN2_LOW, log_significand));
}

LW_INLINE bool lw_is_positive_finite(float x) { return lw_get_bits(x) - 1u < 0x7F7FFFFFu; }

LW_NOINLINE float lw_log(float x)
{
    if (!lw_is_positive_finite(x)) {
        return x == 0.0f ? -INFINITY : (x > 0.0f ? x : NAN);
    }
    return lw_join_log(lw_split_log(x));
}

LW_NOINLINE float lw_log1p(float x)
{
    const float sum = 1.0f + x;
    if (sum == 1.0f) {
        return x;
    }
    if (!lw_is_positive_finite(sum) || sum > 0x1p24f) {
        return lw_log(sum);
    }
    /* The rounding error of `sum` goes into the fraction. */
    lw_log_parts_t parts = lw_split_log(sum);
    parts.fraction = lw_fma(x - (sum - 1.0f), lw_exp2_integer(-(int32_t)parts.exponent), parts.fraction);
    return lw_join_log(parts);
}

LW_NOINLINE float lw_asinh(float x)
{
    const float magnitude = fabsf(x);
    if (magnitude > 4096.0f) {
        return copysignf(lw_log(magnitude) + 0.693147181f, x);
    }
    const float square = x * x;
    return copysignf(lw_log1p(magnitude + square / (1.0f + sqrtf(1.0f + square))), x);
}

LW_NOINLINE float lw_acosh(float x)
{
    if (x > 4096.0f) {
        return lw_log(x) + 0.693147181f;
    }
    const float excess = x - 1.0f;
    return excess >= 0.0f ? lw_log1p(excess + sqrtf(lw_fma(excess, excess, 2.0f * excess))) : NAN;
}

LW_NOINLINE float lw_atanh(float x)
{
    const float magnitude = fabsf(x);
    return copysignf(0.5f * lw_log1p(2.0f * (magnitude / (1.0f - magnitude))), x);
}

/* x^y for a finite x greater than 0. The logarithm is a sum of two floats, since y multiplies its error. */
LW_INLINE float lw_pow_positive(float x, float y)
{
    const lw_log_parts_t parts = lw_split_log(x);
    const float f = parts.fraction;
    const float divisor = 2.0f + f;
    const float divisor_low = f - (divisor - 2.0f);
    const float reciprocal = 1.0f / divisor;
    const float s = f * reciprocal;
    const float s_low = lw_fma(-s, divisor_low, lw_fma_exact(-s, divisor, f)) * reciprocal;
    const float square = s * s;
    const float tail = lw_fma(s, lw_evaluate_log_tail(square), 2.0f * lw_fma(s_low, square, s_low));

    const float exponent_term = parts.exponent * LW_LN2_HIGH;
    const float sum = exponent_term + 2.0f * s;
    const float sum_low = ((exponent_term - sum) + 2.0f * s) + lw_fma(parts.exponent, LW_LN2_LOW, tail);
    const float log_high = sum + sum_low;
    const float log_low = (sum - log_high) + sum_low;

    const float product = y * log_high;
    if (!(fabsf(product) < 105.0f)) {
        return product < 0.0f ? 0.0f : product * FLT_MAX;
    }
    return lw_join_exp(lw_split_exp(product, lw_fma(y, log_low, lw_fma_exact(y, log_high, -product))));
}

LW_NOINLINE float lw_pow(float x, float y)
{
    const float magnitude = fabsf(x);
    float sign = 1.0f;
    /* Every float from 2^24 on is an even integer. */
    if (lw_get_bits(x) >> 31 && fabsf(y) < 0x1p24f) {
        const int32_t integer = (int32_t)y;
        if ((float)integer == y) {
            sign = integer % 2 ? -1.0f : 1.0f;
        } else if (lw_is_positive_finite(magnitude)) {
            return NAN;
        }
    }
    if (y == 0.0f || (magnitude == 1.0f && (x > 0.0f || y == y))) {
        return sign;
    }
    if (lw_is_positive_finite(magnitude)) {
        return sign * lw_pow_positive(magnitude, y);
    }
    return y == y ? sign * (y < 0.0f ? 1.0f / magnitude : magnitude) : y;
}

LW_NOINLINE float lw_erf(float x)
{
    static const float inner_coefficients[] = {
        0.12837917f, -0.37612626f, 0.11283579f, -0.026853347f, 0.005187162f, -0.0007997853f, 7.806903e-05f};
    /* Of log(1 - erf(x)) in x - 1. */
    static const float outer_coefficients[] = {
        -1.8496056f, -2.6389775f, -0.84293765f, -0.042362154f, 0.011524825f, -0.0031293815f, 0.0005472626f};
    const float magnitude = fabsf(x);
    if (magnitude >= 4.0f) {
        return copysignf(1.0f, x);
    }
    if (magnitude >= 1.0f) {
        return copysignf(1.0f - lw_exp(lw_evaluate_polynomial(outer_coefficients, 7, magnitude - 1.0f)), x);
    }
    return lw_fma(x, lw_evaluate_polynomial(inner_coefficients, 7, x * x), x);
}

#endif
