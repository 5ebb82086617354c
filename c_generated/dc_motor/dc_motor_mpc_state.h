/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The state of the native solver: static float32, and all in dc_motor_mpc_solver_t. */
#ifndef DC_MOTOR_MPC_STATE_H
#define DC_MOTOR_MPC_STATE_H

#include "dc_motor_mpc_types.h"

/* The affine feedback policy of one stage. */
typedef struct {
    float feedforward[DC_MOTOR_MPC_NU];
    float bound_excess[DC_MOTOR_MPC_NU]; /* how far an active input's unconstrained optimum is past its bound; else zero */
    float gain[DC_MOTOR_MPC_NU][DC_MOTOR_MPC_NX];
} dc_motor_mpc_policy_t;

/* L D L' of the Hessian in a stage's free inputs. An active input has an inverse pivot of zero. */
typedef struct {
    float lower[DC_MOTOR_MPC_NU][DC_MOTOR_MPC_NU];
    float inverse_pivot[DC_MOTOR_MPC_NU];
} dc_motor_mpc_factor_t;

#if DC_MOTOR_MPC_NC > 0
/* A complementarity pair. The interior-point method drives slack * multiplier towards `target`, and finally to zero. */
typedef struct {
    float slack;
    float multiplier;
    float target;
} dc_motor_mpc_pair_t;

/* One stage of the interior-point method, by inequality. */
typedef struct {
    dc_motor_mpc_pair_t bound[DC_MOTOR_MPC_INEQUALITY_COUNT]; /* the distance to the bound, and its multiplier */
    dc_motor_mpc_pair_t violation[DC_MOTOR_MPC_SOFT_COUNT];   /* the distance past it, and the penalty less that multiplier */
    float weight[DC_MOTOR_MPC_INEQUALITY_COUNT];        /* the barrier's Hessian */
    float multiplier_step[DC_MOTOR_MPC_INEQUALITY_COUNT];
    dc_motor_mpc_factor_t factor;
} dc_motor_mpc_barrier_t;
#endif

#if DC_MOTOR_MPC_IS_PRECOMPUTED
/* The last stage has rows only if there are path constraints. */
#define DC_MOTOR_MPC_ROW_STAGE_COUNT (DC_MOTOR_MPC_HORIZON + (DC_MOTOR_MPC_NC > 0))
#define DC_MOTOR_MPC_TOTAL_ROW_COUNT (DC_MOTOR_MPC_ROW_STAGE_COUNT * DC_MOTOR_MPC_ROW_COUNT)
#define DC_MOTOR_MPC_PADDED_ROW_COUNT ((DC_MOTOR_MPC_TOTAL_ROW_COUNT + DC_MOTOR_MPC_TILE_SIZE - 1) / DC_MOTOR_MPC_TILE_SIZE * DC_MOTOR_MPC_TILE_SIZE)

typedef struct {
    float low;
    float high;
} dc_motor_mpc_interval_t;

/* A member of the active set. Its multiplier lies between zero and `penalty`, which is negative at a lower bound. */
typedef struct {
    int row;
    float bound;
    float penalty;
    float multiplier;
} dc_motor_mpc_active_row_t;

/* The workspace for a linear problem with precomputed tables. It has no warm start. */
typedef struct {
    float rows[DC_MOTOR_MPC_PADDED_ROW_COUNT]; /* stage by stage */
#if DC_MOTOR_MPC_MAX_ACTIVE_COUNT > 0
    dc_motor_mpc_interval_t intervals[DC_MOTOR_MPC_PADDED_ROW_COUNT]; /* a row outside its interval enters the active set */
    float multipliers[DC_MOTOR_MPC_PADDED_ROW_COUNT];           /* of the rows that are not active: zero, or the penalty */
    dc_motor_mpc_active_row_t active_set[DC_MOTOR_MPC_MAX_ACTIVE_COUNT + 1];
    /* L D L' of the dual Hessian in the active rows, with D inverted. */
    float factor[(DC_MOTOR_MPC_MAX_ACTIVE_COUNT + 1) * (DC_MOTOR_MPC_MAX_ACTIVE_COUNT + 2) / 2];
    int active_count;
#endif
    bool is_valid; /* whether the weights are those that the tables were computed for */
} dc_motor_mpc_linear_t;
#endif

typedef enum {
    DC_MOTOR_MPC_QP_BOX,        /* Riccati passes under the input bounds alone */
    DC_MOTOR_MPC_QP_INTERIOR,   /* the interior-point method */
    DC_MOTOR_MPC_QP_SWEEP,      /* precomputed gains alone */
    DC_MOTOR_MPC_QP_ACTIVE_SET, /* precomputed gains, then the dual active-set method */
} dc_motor_mpc_qp_method_t;

typedef struct {
    dc_motor_mpc_trajectory_t trajectories[DC_MOTOR_MPC_IS_LINEAR && DC_MOTOR_MPC_NC == 0 ? 2 : 3];
    dc_motor_mpc_policy_t policy[DC_MOTOR_MPC_HORIZON];
    /* The non-constant entries of the dynamics' Jacobian, and of the outputs' Jacobian and offset. The outputs are the
     * residual and the rows. */
    float jacobian[DC_MOTOR_MPC_HORIZON][DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MPC_JACOBIAN_ENTRY_COUNT)];
    float output_model[DC_MOTOR_MPC_HORIZON + 1][DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MPC_OUTPUT_ENTRY_COUNT)];
#if DC_MOTOR_MPC_NC > 0
    dc_motor_mpc_barrier_t barrier[DC_MOTOR_MPC_HORIZON + 1];
    dc_motor_mpc_trajectory_t direction;
#endif
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    dc_motor_mpc_linear_t linear;
#endif
    dc_motor_mpc_options_t options;
    const float *reference; /* of the current step */
    const float *settings;
    float remaining_cycles;
    float rounding_cost;         /* of one float32 rounding in every input and state */
    float previous_cost;         /* the magnitude of the last QP's cost */
    uint32_t iterations;         /* QP iterations in the last step */
    uint8_t solution_index;      /* in `trajectories` */
    uint8_t qp_method;           /* the dc_motor_mpc_qp_method_t of the last QP */
    bool has_warm_start;
    bool is_shifted;
    bool has_new_settings;
    bool has_active_constraints; /* whether a path constraint was active in the last QP */
} dc_motor_mpc_solver_t;

#endif
