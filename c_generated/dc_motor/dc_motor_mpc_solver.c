/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* Gauss-Newton sequential quadratic programming (SQP) with multiple shooting.
 *
 * An iteration linearises the problem at the iterate, solves that quadratic program (QP) by Riccati recursions, and
 * moves the iterate towards its solution as far as the linearisation error allows. */
#include "dc_motor_mpc_problem.h"

#define MIN_COST 1e-30f

typedef enum { START_WARM, START_TRACKING, START_CONSTANT } start_t;

float dc_motor_mpc_compute_cost_tolerance(const dc_motor_context_t *context, float cost)
{
    const dc_motor_mpc_solver_t *const solver = context->solver;
    const dc_motor_mpc_stage_t stage = get_stage(context, 0);
    const float tolerance = solver->options.tolerance + 8.0f * FLT_EPSILON;
    const float rounding = solver->rounding_cost + dc_motor_compute_rounding_cost(&stage, solver->output_model[0]) + MIN_COST;
    return tolerance * fabsf(cost) + 2.0f * sqrtf(fabsf(cost)) * sqrtf(rounding) + rounding;
}

float dc_motor_mpc_compute_cost(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory)
{
    const dc_motor_mpc_solver_t *const solver = context->solver;
    const dc_motor_mpc_stage_t terminal = get_stage(context, DC_MOTOR_MPC_HORIZON);
    float cost = 0.0f;
    for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        cost += dc_motor_compute_stage_cost(trajectory->z[k], &stage, solver->output_model[k]);
    }
    const float *const terminal_z = trajectory->z[DC_MOTOR_MPC_HORIZON];
    return cost + dc_motor_compute_terminal_cost(terminal_z, &terminal, solver->output_model[DC_MOTOR_MPC_HORIZON]);
}

/* Bounds can differ by stage and between steps, so an initial guess may violate them. */
static void clamp_inputs(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_trajectory_t *guess)
{
    for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
        float *const input = guess->z[k];
        float low[DC_MOTOR_MPC_NU];
        float high[DC_MOTOR_MPC_NU];
        dc_motor_get_input_bounds(&stage, low, high);
        FOR_EACH_INPUT(i) { input[i] = dc_motor_clamp(input[i], low[i], high[i]); }
    }
}

DC_MOTOR_INLINE bool needs_clamping(const dc_motor_mpc_solver_t *solver)
{
    return DC_MOTOR_MPC_STAGED_COUNT > 0 || solver->has_new_settings;
}

/* Linearises at the iterate, and stores its shooting defects in the QP solution. */
static void linearise_problem(const dc_motor_context_t *context, bool should_predict_last_state)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        float *const next_state = context->iterate->z[k + 1] + DC_MOTOR_MPC_NU;
        float *const defect = context->qp_solution->z[k + 1] + DC_MOTOR_MPC_NU;
        dc_motor_linearise_dynamics(context->iterate->z[k], &stage, defect, solver->jacobian[k]);
        if (should_predict_last_state && k == DC_MOTOR_MPC_HORIZON - 1) {
            dc_motor_copy(next_state, defect, DC_MOTOR_MPC_NX);
        }
        FOR_EACH_STATE(i) { defect[i] -= next_state[i]; }
    }
    for (int k = 0; DC_MOTOR_MPC_OUTPUT_ENTRY_COUNT > 0 && k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        dc_motor_linearise_outputs(context->iterate->z[k], &stage, solver->output_model[k]);
    }
}

DC_MOTOR_INLINE uint32_t get_iteration_limit(const dc_motor_mpc_solver_t *solver, uint32_t ratio)
{
    return solver->iterations + ratio * solver->options.max_qp_iterations;
}

DC_MOTOR_INLINE bool has_step_control(const dc_motor_mpc_solver_t *solver)
{
    return !DC_MOTOR_MPC_IS_LINEAR && solver->options.trust > 0.0f;
}

/* Returns the cycles of a linearisation, one QP iteration and the step length check. */
DC_MOTOR_INLINE float get_min_iteration_cycles(const dc_motor_mpc_solver_t *solver)
{
    const bool needs_barrier = DC_MOTOR_MPC_NC > 0 && solver->has_active_constraints;
    const float qp_cycles = needs_barrier ? DC_MOTOR_MPC_INTERIOR_CYCLES : DC_MOTOR_MPC_BOX_CYCLES;
    return DC_MOTOR_MPC_LINEARISE_CYCLES + qp_cycles + (has_step_control(solver) ? DC_MOTOR_MPC_CHECK_CYCLES : 0.0f);
}

/* A box iteration that violates a path constraint is always followed by an interior-point iteration. */
DC_MOTOR_INLINE float get_reserved_cycles(const dc_motor_mpc_solver_t *solver)
{
    return DC_MOTOR_MPC_NC > 0 && !solver->has_active_constraints ? DC_MOTOR_MPC_INTERIOR_CYCLES : 0.0f;
}

DC_MOTOR_INLINE bool is_budget_exhausted(const dc_motor_mpc_solver_t *solver)
{
    return solver->remaining_cycles < get_min_iteration_cycles(solver) + get_reserved_cycles(solver);
}

/* Uses the cheaper box method while no path constraint is active. */
static dc_motor_qp_status_t solve_qp(dc_motor_context_t *context)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
#if DC_MOTOR_MPC_NC > 0
    if (solver->has_active_constraints) {
        dc_motor_mpc_trajectory_t *const defects = context->qp_solution;
        const uint32_t limit = get_iteration_limit(solver, DC_MOTOR_MPC_INTERIOR_ITERATION_RATIO);
        context->qp_solution = context->scratch;
        context->scratch = defects;
        return dc_motor_mpc_solve_interior_qp(context, context->iterate, defects, limit);
    }
#endif
    solver->remaining_cycles -= get_reserved_cycles(solver);
    const dc_motor_qp_status_t status = dc_motor_mpc_solve_box_qp(context, get_iteration_limit(solver, 1));
#if DC_MOTOR_MPC_NC > 0
    if (status == QP_NEEDS_OTHER_METHOD) {
        const uint32_t limit = get_iteration_limit(solver, DC_MOTOR_MPC_INTERIOR_ITERATION_RATIO);
        return dc_motor_mpc_solve_interior_qp(context, context->qp_solution, NULL, limit);
    }
    solver->remaining_cycles += get_reserved_cycles(solver);
#endif
    return status;
}

static dc_motor_status_t run_sqp(dc_motor_context_t *context, bool is_shifted)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    for (int iteration = 1;; iteration++) {
        const ptrdiff_t iterate_index = context->iterate - solver->trajectories;
        const ptrdiff_t solution_index = iterate_index == 0;
        /* The three indices add up to 3. A linear box QP reads its iterate in the first iteration only. */
        const ptrdiff_t scratch_index = DC_MOTOR_MPC_IS_LINEAR && DC_MOTOR_MPC_NC == 0 ? iterate_index
                                                                           : 3 - iterate_index - solution_index;
        context->qp_solution = &solver->trajectories[solution_index];
        context->scratch = &solver->trajectories[scratch_index];
        solver->remaining_cycles -= get_min_iteration_cycles(solver);
        linearise_problem(context, is_shifted && iteration == 1);
        const dc_motor_qp_status_t qp_status = solve_qp(context);
        if (!dc_motor_is_finite(context->cost)) {
            return DC_MOTOR_FAILED;
        }
        const bool has_converged = DC_MOTOR_MPC_IS_LINEAR || (has_step_control(solver) && dc_motor_mpc_limit_step(context));
        context->iterate = context->qp_solution;
        if (qp_status == QP_SOLVED && has_converged) {
            return DC_MOTOR_SOLVED;
        }
        if (DC_MOTOR_MPC_IS_LINEAR || iteration == DC_MOTOR_MPC_MAX_SQP_ITERATIONS || is_budget_exhausted(solver)) {
            return DC_MOTOR_CAPPED;
        }
    }
}

/* Sets an initial guess that keeps the initial offset from the references if `is_tracking`, and is constant if not. */
static void start_cold(const dc_motor_context_t *context, const float *initial_state, bool is_tracking)
{
    dc_motor_mpc_trajectory_t *const guess = context->iterate;
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, is_tracking ? k : 0);
        dc_motor_get_initial_guess(&stage, guess->z[k]);
    }
    for (int k = DC_MOTOR_MPC_HORIZON; k >= 0; k--) {
        float *const state = guess->z[k] + DC_MOTOR_MPC_NU;
        FOR_EACH_STATE(i) { state[i] = initial_state[i] + (state[i] - guess->z[0][DC_MOTOR_MPC_NU + i]); }
    }
    if (needs_clamping(context->solver)) {
        clamp_inputs(context->solver, guess);
    }
    context->solver->has_active_constraints = false;
    context->solver->previous_cost = 0.0f;
}

void dc_motor_mpc_init_solver(dc_motor_mpc_solver_t *solver)
{
    solver->iterations = 0;
    solver->solution_index = 0;
    solver->rounding_cost = 0.0f;
    FOR_EACH_INPUT(i) {
        FOR_EACH_STATE(j) { solver->policy[0].gain[i][j] = 0.0f; }
    }
    solver->has_warm_start = false;
    solver->is_shifted = false;
}

void dc_motor_mpc_configure_solver(dc_motor_mpc_solver_t *solver, const float *settings, const dc_motor_mpc_options_t *options)
{
    solver->options = *options;
    solver->has_new_settings = true;
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    solver->linear.is_valid = true;
    for (int i = 0; i < DC_MOTOR_MPC_WEIGHT_COUNT; i++) {
        solver->linear.is_valid &= settings[dc_motor_weight_indices[i]] == dc_motor_precomputed_weights[i];
    }
#else
    (void)settings;
#endif
}

void dc_motor_mpc_shift_solution(dc_motor_mpc_solver_t *solver, const float *fractions)
{
    if (!solver->has_warm_start) {
        return;
    }
    float(*const z)[DC_MOTOR_MPC_NZ] = solver->trajectories[solver->solution_index].z;
    if (fractions) {
        for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
            const float fraction = fractions[k];
            FOR_EACH_VARIABLE(i) { z[k][i] = dc_motor_fma(fraction, z[k + 1][i] - z[k][i], z[k][i]); }
        }
    } else {
        for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
            FOR_EACH_VARIABLE(i) { z[k][i] = z[k + 1][i]; }
        }
    }
#if DC_MOTOR_MPC_NC > 0
    if (solver->has_active_constraints) {
        dc_motor_mpc_shift_barrier(solver, fractions);
    }
#endif
    solver->is_shifted = true;
}

void dc_motor_mpc_map_state(dc_motor_mpc_solver_t *solver, int index, float scale, float offset)
{
    for (int k = 0; solver->has_warm_start && k <= DC_MOTOR_MPC_HORIZON; k++) {
        float *const state = &solver->trajectories[solver->solution_index].z[k][DC_MOTOR_MPC_NU + index];
        *state = dc_motor_fma(scale, *state, offset);
    }
}

void dc_motor_mpc_prepare_step(dc_motor_mpc_solver_t *solver, const float *reference, const float *settings, float cycle_budget)
{
    solver->reference = reference;
    solver->settings = settings;
    solver->remaining_cycles = cycle_budget;
    if (solver->has_warm_start && needs_clamping(solver)) {
        clamp_inputs(solver, &solver->trajectories[solver->solution_index]);
    }
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    if (solver->linear.is_valid) {
        dc_motor_mpc_prepare_linear_qp(solver);
    }
#endif
}

dc_motor_status_t dc_motor_mpc_compute_feedback(dc_motor_mpc_solver_t *solver, const float *initial_state, float *input)
{
    dc_motor_copy(solver->trajectories[solver->solution_index].z[0] + DC_MOTOR_MPC_NU, initial_state, DC_MOTOR_MPC_NX);
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    const dc_motor_qp_status_t qp_status =
        solver->linear.is_valid ? dc_motor_mpc_solve_linear_qp(solver, initial_state) : QP_NEEDS_OTHER_METHOD;
    /* An unfinished solution is used if the budget does not cover the Riccati methods. */
    if (qp_status == QP_SOLVED
        || (qp_status == QP_LIMIT_REACHED && solver->remaining_cycles < DC_MOTOR_MPC_FALLBACK_CYCLES)) {
        solver->has_warm_start = false;
        dc_motor_copy(input, solver->linear.rows, DC_MOTOR_MPC_NU);
        return qp_status == QP_SOLVED ? DC_MOTOR_SOLVED : DC_MOTOR_CAPPED;
    }
#endif
    dc_motor_context_t context = create_context(solver);
    dc_motor_status_t status = DC_MOTOR_FAILED;
    solver->iterations = 0;
    /* If one initial guess leads to where the model is not finite, the next may not. */
    const start_t first_start = solver->has_warm_start ? START_WARM : START_TRACKING;
    for (int start = first_start; status == DC_MOTOR_FAILED && start <= START_CONSTANT; start++) {
        if (solver->iterations > 0 && is_budget_exhausted(solver)) {
            break;
        }
        if (start != START_WARM) {
            start_cold(&context, initial_state, start == START_TRACKING);
        }
        status = run_sqp(&context, start == START_WARM && solver->is_shifted);
    }
    dc_motor_mpc_trajectory_t *const solution = context.iterate;
    solver->is_shifted = false;
    solver->has_new_settings = false;
    solver->solution_index = (uint8_t)(solution - solver->trajectories);
    solver->has_warm_start = status != DC_MOTOR_FAILED && dc_motor_are_all_finite(solution->z[0], DC_MOTOR_MPC_NU);
    if (!solver->has_warm_start) {
        return DC_MOTOR_FAILED;
    }
    dc_motor_copy(solution->z[DC_MOTOR_MPC_HORIZON], solution->z[DC_MOTOR_MPC_HORIZON - 1], DC_MOTOR_MPC_NU);
    dc_motor_copy(input, solution->z[0], DC_MOTOR_MPC_NU);
    return status;
}

#if DC_MOTOR_MPC_IS_PRECOMPUTED
/* The precomputed methods store the rows, and of the trajectory only its initial state. */
DC_MOTOR_INLINE bool has_rows_only(const dc_motor_mpc_solver_t *solver)
{
    return solver->qp_method == DC_MOTOR_MPC_QP_SWEEP || solver->qp_method == DC_MOTOR_MPC_QP_ACTIVE_SET;
}
#endif

void dc_motor_mpc_get_trajectory(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_trajectory_t *trajectory)
{
    *trajectory = solver->trajectories[solver->solution_index];
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    for (int k = 0; has_rows_only(solver) && k < DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
        dc_motor_copy(trajectory->z[k], solver->linear.rows + k * DC_MOTOR_MPC_ROW_COUNT, DC_MOTOR_MPC_NU);
        dc_motor_copy(trajectory->z[k + 1], trajectory->z[k], DC_MOTOR_MPC_NU);
        dc_motor_compute_next_state(trajectory->z[k], &stage, trajectory->z[k + 1] + DC_MOTOR_MPC_NU);
    }
#endif
}

void dc_motor_mpc_get_multipliers(dc_motor_mpc_solver_t *solver, dc_motor_mpc_multipliers_t *multipliers)
{
    *multipliers = (dc_motor_mpc_multipliers_t){{{0.0f}}};
    if (solver->qp_method == DC_MOTOR_MPC_QP_BOX) {
        dc_motor_context_t context = create_context(solver);
        context.qp_solution = context.iterate;
        context.scratch = &solver->trajectories[solver->solution_index == 0];
        dc_motor_mpc_compute_costates(&context, multipliers);
    }
#if DC_MOTOR_MPC_NC > 0
    for (int k = 0; solver->qp_method == DC_MOTOR_MPC_QP_INTERIOR && k <= DC_MOTOR_MPC_HORIZON; k++) {
        dc_motor_mpc_add_barrier_multipliers(solver, k, multipliers->rows[k]);
    }
#endif
#if DC_MOTOR_MPC_MAX_ACTIVE_COUNT > 0
    if (solver->qp_method == DC_MOTOR_MPC_QP_ACTIVE_SET) {
        dc_motor_mpc_get_active_set_multipliers(solver, multipliers);
    }
#endif
}

void dc_motor_mpc_get_constraint_values(const dc_motor_mpc_solver_t *solver, int k, float *values)
{
#if DC_MOTOR_MPC_IS_PRECOMPUTED
    if (has_rows_only(solver)) {
        dc_motor_copy(values, solver->linear.rows + k * DC_MOTOR_MPC_ROW_COUNT + DC_MOTOR_MPC_NU, DC_MOTOR_MPC_NC);
        return;
    }
#endif
    const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
    dc_motor_compute_constraints(solver->trajectories[solver->solution_index].z[k], &stage, values);
}
