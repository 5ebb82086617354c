/* The exponential activation. */
#ifndef LW_NN_EXP_H
#define LW_NN_EXP_H

#include "lw_math.h"

LW_NOINLINE void lw_nn_apply_exp(float *values, int count)
{
    LW_UNROLL(2)
    for (int i = 0; i < count; i++) {
        values[i] = lw_exp(values[i]);
    }
}

LW_INLINE void lw_nn_differentiate_exp(const float *outputs, float *derivatives, int count)
{
    LW_UNROLL(4)
    for (int i = 0; i < count; i++) {
        derivatives[i] = outputs[i];
    }
}

#endif
