/* The SiLU (swish) activation, x * sigmoid(x). */
#ifndef LW_NN_SILU_H
#define LW_NN_SILU_H

#include "lw_math.h"

/* Also stores the derivatives, unless `derivatives` is NULL. */
LW_NOINLINE void lw_nn_apply_silu(float *values, float *derivatives, int count)
{
    for (int i = 0; i < count; i++) {
        /* Where the exponential overflows to infinity, the gate is zero. */
        const float gate = 1.0f / (1.0f + lw_exp(-values[i]));
        const float output = values[i] * gate;
        values[i] = output;
        if (derivatives) {
            derivatives[i] = lw_fma(output, 1.0f - gate, gate);
        }
    }
}

#endif
