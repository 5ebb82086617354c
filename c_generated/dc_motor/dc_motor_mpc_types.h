/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The types that every back end of the optimal control solver shares. */
#ifndef DC_MOTOR_MPC_TYPES_H
#define DC_MOTOR_MPC_TYPES_H

#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_mpc_sizes.h"

/* A stage's variables z are its inputs, then its states. */
#define DC_MOTOR_MPC_NZ (DC_MOTOR_MPC_NU + DC_MOTOR_MPC_NX)
/* A stage's rows are what can be bounded: its inputs, then the values of its path constraints. */
#define DC_MOTOR_MPC_ROW_COUNT (DC_MOTOR_MPC_NU + DC_MOTOR_MPC_NC)

/* The options that can change at run time. */
typedef struct {
    uint32_t max_qp_iterations; /* in each SQP iteration */
    float tolerance;            /* a smaller predicted reduction, as a fraction of the cost, ends the step */
    float trust;                /* the allowed linearisation error, as a fraction of the cost; 0 takes full steps */
} dc_motor_mpc_options_t;

/* The last stage has no input, and repeats the one before. */
typedef struct {
    float z[DC_MOTOR_MPC_HORIZON + 1][DC_MOTOR_MPC_NZ];
} dc_motor_mpc_trajectory_t;

/* The Lagrange multiplier of each row's bounds, in cost per unit of the row: positive at the upper bound, negative at
 * the lower one, and zero in between. That of a violated path constraint is its penalty. */
typedef struct {
    float rows[DC_MOTOR_MPC_HORIZON + 1][DC_MOTOR_MPC_ROW_COUNT];
} dc_motor_mpc_multipliers_t;

#endif
