/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* What the files of the native solver share during one step.
 *
 * Macros, types, kernels and tables without external linkage need not have the instance's prefix, so the files of two
 * instances must not be compiled as one translation unit. */
#ifndef DC_MOTOR_MPC_INTERNAL_H
#define DC_MOTOR_MPC_INTERNAL_H

#include <stddef.h>

#include "dc_motor_mpc_stage.h"

#define FOR_EACH_INPUT(i) DC_MOTOR_UNROLL(6) for (int i = 0; i < DC_MOTOR_MPC_NU; i++)
#define FOR_EACH_STATE(i) DC_MOTOR_UNROLL(16) for (int i = 0; i < DC_MOTOR_MPC_NX; i++)
#define FOR_EACH_ROW(i) DC_MOTOR_UNROLL(16) for (int i = 0; i < DC_MOTOR_MPC_ROW_COUNT; i++)
#define FOR_EACH_VARIABLE(i) DC_MOTOR_UNROLL(24) for (int i = 0; i < DC_MOTOR_MPC_NZ; i++)

/* The inequalities begin with the hard bounds of the inputs. Those of the path constraints are soft. */
#define HARD_COUNT (DC_MOTOR_MPC_INEQUALITY_COUNT - DC_MOTOR_MPC_SOFT_COUNT)
/* Relative to the diagonal. Below this, float32 cannot distinguish a row from a combination of the others. */
#define MIN_PIVOT 1e-6f

/* A quadratic in z: the upper triangle of its Hessian, and its gradient as the last column. */
typedef float dc_motor_quadratic_row_t[DC_MOTOR_MPC_NZ + 1];
typedef dc_motor_quadratic_row_t dc_motor_quadratic_t[DC_MOTOR_MPC_NZ];

/* The one-sided inequality sign * (row - bound) <= 0. */
typedef struct {
    int row;
    int first_stage;
    int last_stage;
    float sign;
    float size;        /* the scale of the row */
    float penalty;     /* the cost of a unit of violation */
    float sensitivity; /* the change of the row per unit of its multiplier */
} dc_motor_inequality_t;

typedef struct {
    dc_motor_mpc_solver_t *solver;
    const float *reference;
    const float *settings;
    dc_motor_mpc_trajectory_t *iterate;     /* the linearisation point */
    dc_motor_mpc_trajectory_t *qp_solution; /* holds the iterate's shooting defects until the QP is solved */
    dc_motor_mpc_trajectory_t *scratch;
    float cost;         /* of the QP solution */
    float penalty_cost; /* of its constraint violations */
} dc_motor_context_t;

typedef enum { QP_SOLVED, QP_LIMIT_REACHED, QP_NEEDS_OTHER_METHOD } dc_motor_qp_status_t;

DC_MOTOR_INLINE dc_motor_context_t create_context(dc_motor_mpc_solver_t *solver)
{
    dc_motor_mpc_trajectory_t *const solution = &solver->trajectories[solver->solution_index];
    return (dc_motor_context_t){solver, solver->reference, solver->settings, solution, NULL, NULL, 0.0f, 0.0f};
}

DC_MOTOR_INLINE dc_motor_mpc_stage_t get_stage(const dc_motor_context_t *context, int k)
{
    return dc_motor_mpc_get_stage(context->reference, context->settings, k);
}

/* The same without a context. */
DC_MOTOR_INLINE dc_motor_mpc_stage_t get_current_stage(const dc_motor_mpc_solver_t *solver, int k)
{
    return dc_motor_mpc_get_stage(solver->reference, solver->settings, k);
}

DC_MOTOR_INLINE bool is_enforced(const dc_motor_inequality_t *inequality, int k)
{
    return k >= inequality->first_stage && k <= inequality->last_stage;
}

/* Takes `cycles` from the budget and returns true, if that many remain. */
DC_MOTOR_INLINE bool consume_budget(dc_motor_mpc_solver_t *solver, float cycles)
{
    const bool is_available = solver->remaining_cycles >= cycles;
    solver->remaining_cycles -= is_available ? cycles : 0.0f;
    return is_available;
}

/* Adds gain' times the inputs' gradient to the states' gradient. */
DC_MOTOR_INLINE void add_feedback_gradient(const dc_motor_mpc_policy_t *policy, float *gradient)
{
    float *const state_gradient = gradient + DC_MOTOR_MPC_NU;
    FOR_EACH_STATE(j) {
        FOR_EACH_INPUT(i) { state_gradient[j] = dc_motor_fma(policy->gain[i][j], gradient[i], state_gradient[j]); }
    }
}

/* dc_motor_mpc_solver.c */

/* Returns the smallest change of `cost` that justifies an iteration and that float32 can resolve. */
float dc_motor_mpc_compute_cost_tolerance(const dc_motor_context_t *context, float cost);

/* Returns the QP's cost of a trajectory, without penalties. */
float dc_motor_mpc_compute_cost(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory);

/* dc_motor_mpc_riccati.c */

/* Sets the policy by a backward sweep around `trajectory`, and returns the predicted cost reduction. `defects` may be
 * NULL. With `has_barrier`, the bounds act through the barrier, and the feedforward term is a step and not an input. */
float dc_motor_mpc_sweep_riccati(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory,
                           const dc_motor_mpc_trajectory_t *defects, bool has_barrier);

/* Sets `step` to the Newton step in a stage's inputs. */
void dc_motor_mpc_solve_input_step(const dc_motor_mpc_factor_t *factor, const float *gradient, float *step);

/* dc_motor_mpc_linear.c */

/* The backward sweep with precomputed gains, which does not depend on the initial state. */
void dc_motor_mpc_prepare_linear_qp(dc_motor_mpc_solver_t *solver);

/* Completes that solve. It stops early if too many bounds are active. */
dc_motor_qp_status_t dc_motor_mpc_solve_linear_qp(dc_motor_mpc_solver_t *solver, const float *initial_state);

/* Sets the multipliers that the active-set method found. */
void dc_motor_mpc_get_active_set_multipliers(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_multipliers_t *multipliers);

/* dc_motor_mpc_box.c */

/* Solves the QP under the input bounds alone, until the step has taken `iteration_limit` iterations. It stops once a
 * path constraint is violated. */
dc_motor_qp_status_t dc_motor_mpc_solve_box_qp(dc_motor_context_t *context, uint32_t iteration_limit);

/* dc_motor_mpc_interior.c */

/* Solves the QP under all inequalities from `start`, whose shooting defects are `defects`, or zero for NULL. */
dc_motor_qp_status_t dc_motor_mpc_solve_interior_qp(dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *start,
                                        dc_motor_mpc_trajectory_t *defects, uint32_t iteration_limit);

/* Sets the barrier's gradient and Hessian in each row at stage k, for the affine-scaling step. */
void dc_motor_mpc_linearise_barrier(dc_motor_mpc_solver_t *solver, const dc_motor_mpc_stage_t *stage, int k, const float *z,
                              float *multipliers, float *weights);

/* Adds the multiplier of each inequality at stage k to that of its row. */
void dc_motor_mpc_add_barrier_multipliers(const dc_motor_mpc_solver_t *solver, int k, float *multipliers);

void dc_motor_mpc_shift_barrier(dc_motor_mpc_solver_t *solver, const float *fractions);

/* dc_motor_mpc_step_length.c */

/* Stores the QP solution's costates in the states of the scratch trajectory, and its multipliers in `all_multipliers`
 * unless that is NULL. Returns the predicted reduction of the Lagrangian. */
float dc_motor_mpc_compute_costates(const dc_motor_context_t *context, dc_motor_mpc_multipliers_t *all_multipliers);

/* Shortens the step from the iterate to the QP solution. Returns whether the SQP iteration has converged. */
bool dc_motor_mpc_limit_step(dc_motor_context_t *context);

#endif
