/* The GELU activation, x * Phi(x), where Phi is the standard normal distribution function. */
#ifndef LW_NN_GELU_H
#define LW_NN_GELU_H

#include "lw_math.h"

/* Also stores the derivatives, unless `derivatives` is NULL. */
LW_NOINLINE void lw_nn_apply_gelu(float *values, float *derivatives, int count)
{
    const float sqrt_half = 0.707106781f;
    const float peak_density = 0.398942280f; /* 1 / sqrt(2 pi) */
    for (int i = 0; i < count; i++) {
        const float input = values[i];
        const float probability = lw_fma(0.5f, lw_erf(sqrt_half * input), 0.5f);
        values[i] = input * probability;
        if (derivatives) {
            derivatives[i] = lw_fma(peak_density * input, lw_exp(-0.5f * input * input), probability);
        }
    }
}

#endif
