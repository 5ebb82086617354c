/* The weights of a Gaussian network that adapts online. They are stored unit by unit. */
#ifndef LW_RBF_H
#define LW_RBF_H

#include <stddef.h>

#include "lw_math.h"
#include "lw_sizes.h"

#define LW_RBF_FOR_EACH(j, outputs) LW_UNROLL(12) for (int j = 0; j < (outputs); j++)

/* Computes weights' * activity. `activity` has norm 1: the `count` Gaussians, scaled, and then the constant `bias`. */
LW_INLINE void lw_rbf_evaluate(const float *restrict weights, const float *restrict gaussians, int count, int outputs,
                               float bias, float *restrict activity, float *restrict result)
{
    float squares = FLT_MIN;
    float sums[LW_RBF_MAX_OUTPUTS];
    LW_UNROLL(8)
    for (int i = 0; i < count; i++) {
        squares = lw_fma(gaussians[i], gaussians[i], squares);
    }
    const float scale = sqrtf((1.0f - bias * bias) / squares);
    activity[count] = bias;
    LW_RBF_FOR_EACH(j, outputs) { sums[j] = weights[count * outputs + j] * bias; }
    LW_UNROLL(4)
    for (int i = 0; i < count; i++) {
        activity[i] = scale * gaussians[i];
        LW_RBF_FOR_EACH(j, outputs) { sums[j] = lw_fma(weights[i * outputs + j], activity[i], sums[j]); }
    }
    lw_copy(result, sums, outputs);
}

/* `update` has each output's change, then the maximum norm of each output's weights, then the fraction that decays.
 * Unless it is NULL, `remainders` carries each weight's rounding error into the next step (Kahan's method). */
LW_INLINE void lw_rbf_update(float *restrict weights, float *restrict remainders, const float *restrict activity,
                             int units, int outputs, const float *restrict update)
{
    const float *const max_norms = update + outputs;
    const float decay = update[2 * outputs];
    const float retained = 1.0f - decay;
    float squares[LW_RBF_MAX_OUTPUTS];
    LW_RBF_FOR_EACH(j, outputs) { squares[j] = 0.0f; }
    LW_UNROLL(2)
    for (int i = 0; i < units; i++) {
        LW_RBF_FOR_EACH(j, outputs) {
            const int index = i * outputs + j;
            float weight;
            if (remainders == NULL) {
                weight = lw_fma(activity[i], update[j], retained * weights[index]);
            } else {
                const float carried = lw_fma(-decay, weights[index], remainders[index]);
                const float increment = lw_fma(activity[i], update[j], carried);
                weight = weights[index] + increment;
                remainders[index] = increment - (weight - weights[index]);
            }
            weights[index] = weight;
            squares[j] = lw_fma(weight, weight, squares[j]);
        }
    }
    LW_RBF_FOR_EACH(j, outputs) {
        if (squares[j] > max_norms[j] * max_norms[j]) {
            const float scale = max_norms[j] / sqrtf(squares[j]);
            for (int i = 0; i < units; i++) {
                weights[i * outputs + j] *= scale;
            }
        }
    }
}

#endif
