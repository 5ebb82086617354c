/* The solver of one optimal control problem, on either back end.
 *
 * Each instance has its own prefix and compile-time sizes, so that several link into one program. A step is
 * lw_ocp_prepare_step, then lw_ocp_compute_feedback. The get functions describe the solution of a step that did not
 * fail, until the solver is next changed. */
#ifndef LW_OCP_INTERFACE_H
#define LW_OCP_INTERFACE_H

#include "lw_ocp_state.h"

/** Initialise a solver, so that its next step is a cold start. Call lw_ocp_configure_solver next.
 * @param solver The caller's memory for all that persists between steps. */
void lw_ocp_init_solver(lw_ocp_solver_t *solver);

/** Set the options, and take account of the settings. Call it between steps, after any change of either.
 * @param solver The solver.
 * @param settings The parameters, weights and bounds: the shared ones, then those of each stage.
 * @param options The options, which are copied. */
void lw_ocp_configure_solver(lw_ocp_solver_t *solver, const float *settings, const lw_ocp_options_t *options);

/** Shift the warm start forward in time, and extend it by the dynamics.
 * @param solver The solver.
 * @param fractions For each stage, the fraction of its length to shift by. NULL shifts by whole stages. */
void lw_ocp_shift_solution(lw_ocp_solver_t *solver, const float *fractions);

/** Replace one state of the warm start, at every stage, by scale * state + offset.
 * @param solver The solver.
 * @param index The index of the state.
 * @param scale The factor.
 * @param offset The offset, in the state's unit. */
void lw_ocp_map_state(lw_ocp_solver_t *solver, int index, float scale, float offset);

/** Run the preparation phase of a step, which does not need the initial state.
 * @param solver The solver.
 * @param reference LW_OCP_NR values for each stage, including the terminal one.
 * @param settings As in lw_ocp_configure_solver. Both arrays must stay valid until the last call of this step.
 * @param cycle_budget The estimated reference cycles of both phases. One iteration always runs. acados ignores it. */
void lw_ocp_prepare_step(lw_ocp_solver_t *solver, const float *reference, const float *settings, float cycle_budget);

/** Run the feedback phase of a step.
 * @param solver The solver.
 * @param initial_state The LW_OCP_NX states at stage 0.
 * @param input Receives the LW_OCP_NU inputs at stage 0, unless the step fails.
 * @return LW_SOLVED, LW_CAPPED at an iteration or cycle limit, or LW_FAILED. */
lw_status_t lw_ocp_compute_feedback(lw_ocp_solver_t *solver, const float *initial_state, float *input);

/** Get the inputs and states of the solution.
 * @param solver The solver.
 * @param trajectory Receives them. */
void lw_ocp_get_trajectory(const lw_ocp_solver_t *solver, lw_ocp_trajectory_t *trajectory);

/** Get the multipliers of the last QP.
 * @param solver The solver, whose scratch memory this uses.
 * @param multipliers Receives them. */
void lw_ocp_get_multipliers(lw_ocp_solver_t *solver, lw_ocp_multipliers_t *multipliers);

/** Get the values of the path constraints at one stage of the solution.
 * @param solver The solver.
 * @param k The stage, from 0 to LW_OCP_HORIZON.
 * @param values Receives LW_OCP_NC values. */
void lw_ocp_get_constraint_values(const lw_ocp_solver_t *solver, int k, float *values);

#endif
