/* The types that every back end of the optimal control solver shares. */
#ifndef LW_OCP_TYPES_H
#define LW_OCP_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_ocp_sizes.h"

/* A stage's variables z are its inputs, then its states. */
#define LW_OCP_NZ (LW_OCP_NU + LW_OCP_NX)
/* A stage's rows are what can be bounded: its inputs, then the values of its path constraints. */
#define LW_OCP_ROW_COUNT (LW_OCP_NU + LW_OCP_NC)

/* The options that can change at run time. */
typedef struct {
    uint32_t max_qp_iterations; /* in each SQP iteration */
    float tolerance;            /* a smaller predicted reduction, as a fraction of the cost, ends the step */
    float trust;                /* the allowed linearisation error, as a fraction of the cost; 0 takes full steps */
} lw_ocp_options_t;

/* The last stage has no input, and repeats the one before. */
typedef struct {
    float z[LW_OCP_HORIZON + 1][LW_OCP_NZ];
} lw_ocp_trajectory_t;

/* The Lagrange multiplier of each row's bounds, in cost per unit of the row: positive at the upper bound, negative at
 * the lower one, and zero in between. That of a violated path constraint is its penalty. */
typedef struct {
    float rows[LW_OCP_HORIZON + 1][LW_OCP_ROW_COUNT];
} lw_ocp_multipliers_t;

#endif
