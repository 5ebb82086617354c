/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The solver of one optimal control problem, on either back end.
 *
 * Each instance has its own prefix and compile-time sizes, so that several link into one program. A step is
 * dc_motor_mpc_prepare_step, then dc_motor_mpc_compute_feedback. The get functions describe the solution of a step that did not
 * fail, until the solver is next changed. */
#ifndef DC_MOTOR_MPC_INTERFACE_H
#define DC_MOTOR_MPC_INTERFACE_H

#include "dc_motor_mpc_state.h"

/** Initialise a solver, so that its next step is a cold start. Call dc_motor_mpc_configure_solver next.
 * @param solver The caller's memory for all that persists between steps. */
void dc_motor_mpc_init_solver(dc_motor_mpc_solver_t *solver);

/** Set the options, and take account of the settings. Call it between steps, after any change of either.
 * @param solver The solver.
 * @param settings The parameters, weights and bounds: the shared ones, then those of each stage.
 * @param options The options, which are copied. */
void dc_motor_mpc_configure_solver(dc_motor_mpc_solver_t *solver, const float *settings, const dc_motor_mpc_options_t *options);

/** Shift the warm start forward in time, and extend it by the dynamics.
 * @param solver The solver.
 * @param fractions For each stage, the fraction of its length to shift by. NULL shifts by whole stages. */
void dc_motor_mpc_shift_solution(dc_motor_mpc_solver_t *solver, const float *fractions);

/** Replace one state of the warm start, at every stage, by scale * state + offset.
 * @param solver The solver.
 * @param index The index of the state.
 * @param scale The factor.
 * @param offset The offset, in the state's unit. */
void dc_motor_mpc_map_state(dc_motor_mpc_solver_t *solver, int index, float scale, float offset);

/** Run the preparation phase of a step, which does not need the initial state.
 * @param solver The solver.
 * @param reference DC_MOTOR_MPC_NR values for each stage, including the terminal one.
 * @param settings As in dc_motor_mpc_configure_solver. Both arrays must stay valid until the last call of this step.
 * @param cycle_budget The estimated reference cycles of both phases. One iteration always runs. acados ignores it. */
void dc_motor_mpc_prepare_step(dc_motor_mpc_solver_t *solver, const float *reference, const float *settings, float cycle_budget);

/** Run the feedback phase of a step.
 * @param solver The solver.
 * @param initial_state The DC_MOTOR_MPC_NX states at stage 0.
 * @param input Receives the DC_MOTOR_MPC_NU inputs at stage 0, unless the step fails.
 * @return DC_MOTOR_SOLVED, DC_MOTOR_CAPPED at an iteration or cycle limit, or DC_MOTOR_FAILED. */
dc_motor_status_t dc_motor_mpc_compute_feedback(dc_motor_mpc_solver_t *solver, const float *initial_state, float *input);

/** Get the inputs and states of the solution.
 * @param solver The solver.
 * @param trajectory Receives them. */
void dc_motor_mpc_get_trajectory(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_trajectory_t *trajectory);

/** Get the multipliers of the last QP.
 * @param solver The solver, whose scratch memory this uses.
 * @param multipliers Receives them. */
void dc_motor_mpc_get_multipliers(dc_motor_mpc_solver_t *solver, dc_motor_mpc_multipliers_t *multipliers);

/** Get the values of the path constraints at one stage of the solution.
 * @param solver The solver.
 * @param k The stage, from 0 to DC_MOTOR_MPC_HORIZON.
 * @param values Receives DC_MOTOR_MPC_NC values. */
void dc_motor_mpc_get_constraint_values(const dc_motor_mpc_solver_t *solver, int k, float *values);

#endif
