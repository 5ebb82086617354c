/* The state of the native solver: static float32, and all in lw_ocp_solver_t. */
#ifndef LW_OCP_STATE_H
#define LW_OCP_STATE_H

#include "lw_ocp_types.h"

/* The affine feedback policy of one stage. */
typedef struct {
    float feedforward[LW_OCP_NU];
    float bound_excess[LW_OCP_NU]; /* how far an active input's unconstrained optimum is past its bound; else zero */
    float gain[LW_OCP_NU][LW_OCP_NX];
} lw_ocp_policy_t;

/* L D L' of the Hessian in a stage's free inputs. An active input has an inverse pivot of zero. */
typedef struct {
    float lower[LW_OCP_NU][LW_OCP_NU];
    float inverse_pivot[LW_OCP_NU];
} lw_ocp_factor_t;

#if LW_OCP_NC > 0
/* A complementarity pair. The interior-point method drives slack * multiplier towards `target`, and finally to zero. */
typedef struct {
    float slack;
    float multiplier;
    float target;
} lw_ocp_pair_t;

/* One stage of the interior-point method, by inequality. */
typedef struct {
    lw_ocp_pair_t bound[LW_OCP_INEQUALITY_COUNT]; /* the distance to the bound, and its multiplier */
    lw_ocp_pair_t violation[LW_OCP_SOFT_COUNT];   /* the distance past it, and the penalty less that multiplier */
    float weight[LW_OCP_INEQUALITY_COUNT];        /* the barrier's Hessian */
    float multiplier_step[LW_OCP_INEQUALITY_COUNT];
    lw_ocp_factor_t factor;
} lw_ocp_barrier_t;
#endif

#if LW_OCP_IS_PRECOMPUTED
/* The last stage has rows only if there are path constraints. */
#define LW_OCP_ROW_STAGE_COUNT (LW_OCP_HORIZON + (LW_OCP_NC > 0))
#define LW_OCP_TOTAL_ROW_COUNT (LW_OCP_ROW_STAGE_COUNT * LW_OCP_ROW_COUNT)
#define LW_OCP_PADDED_ROW_COUNT ((LW_OCP_TOTAL_ROW_COUNT + LW_OCP_TILE_SIZE - 1) / LW_OCP_TILE_SIZE * LW_OCP_TILE_SIZE)

typedef struct {
    float low;
    float high;
} lw_ocp_interval_t;

/* A member of the active set. Its multiplier lies between zero and `penalty`, which is negative at a lower bound. */
typedef struct {
    int row;
    float bound;
    float penalty;
    float multiplier;
} lw_ocp_active_row_t;

/* The workspace for a linear problem with precomputed tables. It has no warm start. */
typedef struct {
    float rows[LW_OCP_PADDED_ROW_COUNT]; /* stage by stage */
#if LW_OCP_MAX_ACTIVE_COUNT > 0
    lw_ocp_interval_t intervals[LW_OCP_PADDED_ROW_COUNT]; /* a row outside its interval enters the active set */
    float multipliers[LW_OCP_PADDED_ROW_COUNT];           /* of the rows that are not active: zero, or the penalty */
    lw_ocp_active_row_t active_set[LW_OCP_MAX_ACTIVE_COUNT + 1];
    /* L D L' of the dual Hessian in the active rows, with D inverted. */
    float factor[(LW_OCP_MAX_ACTIVE_COUNT + 1) * (LW_OCP_MAX_ACTIVE_COUNT + 2) / 2];
    int active_count;
#endif
    bool is_valid; /* whether the weights are those that the tables were computed for */
} lw_ocp_linear_t;
#endif

typedef enum {
    LW_OCP_QP_BOX,        /* Riccati passes under the input bounds alone */
    LW_OCP_QP_INTERIOR,   /* the interior-point method */
    LW_OCP_QP_SWEEP,      /* precomputed gains alone */
    LW_OCP_QP_ACTIVE_SET, /* precomputed gains, then the dual active-set method */
} lw_ocp_qp_method_t;

typedef struct {
    lw_ocp_trajectory_t trajectories[LW_OCP_IS_LINEAR && LW_OCP_NC == 0 ? 2 : 3];
    lw_ocp_policy_t policy[LW_OCP_HORIZON];
    /* The non-constant entries of the dynamics' Jacobian, and of the outputs' Jacobian and offset. The outputs are the
     * residual and the rows. */
    float jacobian[LW_OCP_HORIZON][LW_AT_LEAST_ONE(LW_OCP_JACOBIAN_ENTRY_COUNT)];
    float output_model[LW_OCP_HORIZON + 1][LW_AT_LEAST_ONE(LW_OCP_OUTPUT_ENTRY_COUNT)];
#if LW_OCP_NC > 0
    lw_ocp_barrier_t barrier[LW_OCP_HORIZON + 1];
    lw_ocp_trajectory_t direction;
#endif
#if LW_OCP_IS_PRECOMPUTED
    lw_ocp_linear_t linear;
#endif
    lw_ocp_options_t options;
    const float *reference; /* of the current step */
    const float *settings;
    float remaining_cycles;
    float rounding_cost;         /* of one float32 rounding in every input and state */
    float previous_cost;         /* the magnitude of the last QP's cost */
    uint32_t iterations;         /* QP iterations in the last step */
    uint8_t solution_index;      /* in `trajectories` */
    uint8_t qp_method;           /* the lw_ocp_qp_method_t of the last QP */
    bool has_warm_start;
    bool is_shifted;
    bool has_new_settings;
    bool has_active_constraints; /* whether a path constraint was active in the last QP */
} lw_ocp_solver_t;

#endif
