/* The tanh activation. */
#ifndef LW_NN_TANH_H
#define LW_NN_TANH_H

#include "lw_math.h"

LW_NOINLINE void lw_nn_apply_tanh(float *values, int count)
{
    LW_UNROLL(2)
    for (int i = 0; i < count; i++) {
        values[i] = lw_tanh(values[i]);
    }
}

LW_INLINE void lw_nn_differentiate_tanh(const float *outputs, float *derivatives, int count)
{
    LW_UNROLL(4)
    for (int i = 0; i < count; i++) {
        derivatives[i] = lw_fma(-outputs[i], outputs[i], 1.0f);
    }
}

#endif
