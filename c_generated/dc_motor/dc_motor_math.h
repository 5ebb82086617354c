/* Internal to the library. Its public API is in dc_motor_controller.h. */
#define DC_MOTOR_UNFUSED 1
/* Float32 functions with the same bits on a desktop and a chip.
 *
 * They use only IEEE 754 and integer operations. The C library supplies only the functions whose results IEEE 754
 * fixes: sqrtf, fmaf, fabsf and copysignf. Unless its comment says otherwise, a function is within 4 ulp for every
 * argument, with the special values of C11 Annex F. The polynomials are minimax fits of the relative error. */
#ifndef DC_MOTOR_MATH_H
#define DC_MOTOR_MATH_H

#include "dc_motor_exponential.h"
#include "dc_motor_float.h"
#include "dc_motor_rounding.h"
#include "dc_motor_trigonometric.h"

#endif
