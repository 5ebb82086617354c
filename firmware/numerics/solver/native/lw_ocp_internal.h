/* What the files of the native solver share during one step.
 *
 * Macros, types, kernels and tables without external linkage need not have the instance's prefix, so the files of two
 * instances must not be compiled as one translation unit. */
#ifndef LW_OCP_INTERNAL_H
#define LW_OCP_INTERNAL_H

#include <stddef.h>

#include "lw_ocp_stage.h"

#define FOR_EACH_INPUT(i) LW_UNROLL(6) for (int i = 0; i < LW_OCP_NU; i++)
#define FOR_EACH_STATE(i) LW_UNROLL(16) for (int i = 0; i < LW_OCP_NX; i++)
#define FOR_EACH_ROW(i) LW_UNROLL(16) for (int i = 0; i < LW_OCP_ROW_COUNT; i++)
#define FOR_EACH_VARIABLE(i) LW_UNROLL(24) for (int i = 0; i < LW_OCP_NZ; i++)

/* The inequalities begin with the hard bounds of the inputs. Those of the path constraints are soft. */
#define HARD_COUNT (LW_OCP_INEQUALITY_COUNT - LW_OCP_SOFT_COUNT)
/* Relative to the diagonal. Below this, float32 cannot distinguish a row from a combination of the others. */
#define MIN_PIVOT 1e-6f

/* A quadratic in z: the upper triangle of its Hessian, and its gradient as the last column. */
typedef float lw_quadratic_row_t[LW_OCP_NZ + 1];
typedef lw_quadratic_row_t lw_quadratic_t[LW_OCP_NZ];

/* The one-sided inequality sign * (row - bound) <= 0. */
typedef struct {
    int row;
    int first_stage;
    int last_stage;
    float sign;
    float size;        /* the scale of the row */
    float penalty;     /* the cost of a unit of violation */
    float sensitivity; /* the change of the row per unit of its multiplier */
} lw_inequality_t;

typedef struct {
    lw_ocp_solver_t *solver;
    const float *reference;
    const float *settings;
    lw_ocp_trajectory_t *iterate;     /* the linearisation point */
    lw_ocp_trajectory_t *qp_solution; /* holds the iterate's shooting defects until the QP is solved */
    lw_ocp_trajectory_t *scratch;
    float cost;         /* of the QP solution */
    float penalty_cost; /* of its constraint violations */
} lw_context_t;

typedef enum { QP_SOLVED, QP_LIMIT_REACHED, QP_NEEDS_OTHER_METHOD } lw_qp_status_t;

LW_INLINE lw_context_t create_context(lw_ocp_solver_t *solver)
{
    lw_ocp_trajectory_t *const solution = &solver->trajectories[solver->solution_index];
    return (lw_context_t){solver, solver->reference, solver->settings, solution, NULL, NULL, 0.0f, 0.0f};
}

LW_INLINE lw_ocp_stage_t get_stage(const lw_context_t *context, int k)
{
    return lw_ocp_get_stage(context->reference, context->settings, k);
}

/* The same without a context. */
LW_INLINE lw_ocp_stage_t get_current_stage(const lw_ocp_solver_t *solver, int k)
{
    return lw_ocp_get_stage(solver->reference, solver->settings, k);
}

LW_INLINE bool is_enforced(const lw_inequality_t *inequality, int k)
{
    return k >= inequality->first_stage && k <= inequality->last_stage;
}

/* Takes `cycles` from the budget and returns true, if that many remain. */
LW_INLINE bool consume_budget(lw_ocp_solver_t *solver, float cycles)
{
    const bool is_available = solver->remaining_cycles >= cycles;
    solver->remaining_cycles -= is_available ? cycles : 0.0f;
    return is_available;
}

/* Adds gain' times the inputs' gradient to the states' gradient. */
LW_INLINE void add_feedback_gradient(const lw_ocp_policy_t *policy, float *gradient)
{
    float *const state_gradient = gradient + LW_OCP_NU;
    FOR_EACH_STATE(j) {
        FOR_EACH_INPUT(i) { state_gradient[j] = lw_fma(policy->gain[i][j], gradient[i], state_gradient[j]); }
    }
}

/* lw_ocp_solver.c */

/* Returns the smallest change of `cost` that justifies an iteration and that float32 can resolve. */
float lw_ocp_compute_cost_tolerance(const lw_context_t *context, float cost);

/* Returns the QP's cost of a trajectory, without penalties. */
float lw_ocp_compute_cost(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory);

/* lw_ocp_riccati.c */

/* Sets the policy by a backward sweep around `trajectory`, and returns the predicted cost reduction. `defects` may be
 * NULL. With `has_barrier`, the bounds act through the barrier, and the feedforward term is a step and not an input. */
float lw_ocp_sweep_riccati(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory,
                           const lw_ocp_trajectory_t *defects, bool has_barrier);

/* Sets `step` to the Newton step in a stage's inputs. */
void lw_ocp_solve_input_step(const lw_ocp_factor_t *factor, const float *gradient, float *step);

/* lw_ocp_linear.c */

/* The backward sweep with precomputed gains, which does not depend on the initial state. */
void lw_ocp_prepare_linear_qp(lw_ocp_solver_t *solver);

/* Completes that solve. It stops early if too many bounds are active. */
lw_qp_status_t lw_ocp_solve_linear_qp(lw_ocp_solver_t *solver, const float *initial_state);

/* Sets the multipliers that the active-set method found. */
void lw_ocp_get_active_set_multipliers(const lw_ocp_solver_t *solver, lw_ocp_multipliers_t *multipliers);

/* lw_ocp_box.c */

/* Solves the QP under the input bounds alone, until the step has taken `iteration_limit` iterations. It stops once a
 * path constraint is violated. */
lw_qp_status_t lw_ocp_solve_box_qp(lw_context_t *context, uint32_t iteration_limit);

/* lw_ocp_interior.c */

/* Solves the QP under all inequalities from `start`, whose shooting defects are `defects`, or zero for NULL. */
lw_qp_status_t lw_ocp_solve_interior_qp(lw_context_t *context, const lw_ocp_trajectory_t *start,
                                        lw_ocp_trajectory_t *defects, uint32_t iteration_limit);

/* Sets the barrier's gradient and Hessian in each row at stage k, for the affine-scaling step. */
void lw_ocp_linearise_barrier(lw_ocp_solver_t *solver, const lw_ocp_stage_t *stage, int k, const float *z,
                              float *multipliers, float *weights);

/* Adds the multiplier of each inequality at stage k to that of its row. */
void lw_ocp_add_barrier_multipliers(const lw_ocp_solver_t *solver, int k, float *multipliers);

void lw_ocp_shift_barrier(lw_ocp_solver_t *solver, const float *fractions);

/* lw_ocp_step_length.c */

/* Stores the QP solution's costates in the states of the scratch trajectory, and its multipliers in `all_multipliers`
 * unless that is NULL. Returns the predicted reduction of the Lagrangian. */
float lw_ocp_compute_costates(const lw_context_t *context, lw_ocp_multipliers_t *all_multipliers);

/* Shortens the step from the iterate to the QP solution. Returns whether the SQP iteration has converged. */
bool lw_ocp_limit_step(lw_context_t *context);

#endif
