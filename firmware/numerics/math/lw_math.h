/* Float32 functions with the same bits on a desktop and a chip.
 *
 * They use only IEEE 754 and integer operations. The C library supplies only the functions whose results IEEE 754
 * fixes: sqrtf, fmaf, fabsf and copysignf. Unless its comment says otherwise, a function is within 4 ulp for every
 * argument, with the special values of C11 Annex F. The polynomials are minimax fits of the relative error. */
#ifndef LW_MATH_H
#define LW_MATH_H

#include "lw_exponential.h"
#include "lw_float.h"
#include "lw_rounding.h"
#include "lw_trigonometric.h"

#endif
