/* Internal to the library. Its public API is in dc_motor_controller.h. */
#define DC_MOTOR_UNFUSED 1
/* Rejects or disables the compiler options that break IEEE 754 semantics. The NaN checks, the compensated sums and the
 * rounding by 1.5 * 2^23 depend on them. No public header includes this one, so the caller's files may use any. */
#ifndef DC_MOTOR_IEEE_H
#define DC_MOTOR_IEEE_H

#include <math.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(_M_FP_FAST) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast math removes NaN checks and compensated sums. Compile this file with -fno-fast-math (MSVC: /fp:precise)."
#endif

/* Clang has no macro for -fno-honor-nans, -fno-honor-infinities or -fassociative-math, nor GCC before 12 for the last.
 * The optimiser reveals them: only under those options can it evaluate these expressions for an unknown value. */
#if defined(__has_attribute) && (defined(__clang__) || (defined(__GNUC__) && __GNUC__ < 12))
#if __has_attribute(error)
void dc_motor_reject_fast_math(void)
    __attribute__((error("Fast math removes NaN checks and compensated sums. Compile this file with -fno-fast-math.")));

__attribute__((used)) static void dc_motor_detect_fast_math(float value)
{
    if (__builtin_constant_p(value != value) || __builtin_constant_p(fabsf(value) == HUGE_VALF) ||
        __builtin_constant_p((value + 1.0f) - value)) {
        dc_motor_reject_fast_math();
    }
}
#endif
#endif

/* Without the optimiser that test detects nothing. */
#ifdef __clang__
#pragma clang fp reassociate(off) contract(off)
#endif

#endif
