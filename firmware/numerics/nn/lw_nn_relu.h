/* The derivative of the ReLU activation, whose value lw_nn_finalise_sum computes. */
#ifndef LW_NN_RELU_H
#define LW_NN_RELU_H

#include "lw_math.h"

LW_INLINE void lw_nn_differentiate_relu(const float *outputs, float *derivatives, int count)
{
    LW_UNROLL(4)
    for (int i = 0; i < count; i++) {
        derivatives[i] = outputs[i] > 0.0f ? 1.0f : 0.0f;
    }
}

#endif
