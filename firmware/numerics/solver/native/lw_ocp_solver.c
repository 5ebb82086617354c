/* Gauss-Newton sequential quadratic programming (SQP) with multiple shooting.
 *
 * An iteration linearises the problem at the iterate, solves that quadratic program (QP) by Riccati recursions, and
 * moves the iterate towards its solution as far as the linearisation error allows. */
#include "lw_ocp_problem.h"

#define MIN_COST 1e-30f

typedef enum { START_WARM, START_TRACKING, START_CONSTANT } start_t;

float lw_ocp_compute_cost_tolerance(const lw_context_t *context, float cost)
{
    const lw_ocp_solver_t *const solver = context->solver;
    const lw_ocp_stage_t stage = get_stage(context, 0);
    const float tolerance = solver->options.tolerance + 8.0f * FLT_EPSILON;
    const float rounding = solver->rounding_cost + lw_compute_rounding_cost(&stage, solver->output_model[0]) + MIN_COST;
    return tolerance * fabsf(cost) + 2.0f * sqrtf(fabsf(cost)) * sqrtf(rounding) + rounding;
}

float lw_ocp_compute_cost(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory)
{
    const lw_ocp_solver_t *const solver = context->solver;
    const lw_ocp_stage_t terminal = get_stage(context, LW_OCP_HORIZON);
    float cost = 0.0f;
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        cost += lw_compute_stage_cost(trajectory->z[k], &stage, solver->output_model[k]);
    }
    const float *const terminal_z = trajectory->z[LW_OCP_HORIZON];
    return cost + lw_compute_terminal_cost(terminal_z, &terminal, solver->output_model[LW_OCP_HORIZON]);
}

/* Bounds can differ by stage and between steps, so an initial guess may violate them. */
static void clamp_inputs(const lw_ocp_solver_t *solver, lw_ocp_trajectory_t *guess)
{
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_current_stage(solver, k);
        float *const input = guess->z[k];
        float low[LW_OCP_NU];
        float high[LW_OCP_NU];
        lw_get_input_bounds(&stage, low, high);
        FOR_EACH_INPUT(i) { input[i] = lw_clamp(input[i], low[i], high[i]); }
    }
}

LW_INLINE bool needs_clamping(const lw_ocp_solver_t *solver)
{
    return LW_OCP_STAGED_COUNT > 0 || solver->has_new_settings;
}

/* Linearises at the iterate, and stores its shooting defects in the QP solution. */
static void linearise_problem(const lw_context_t *context, bool should_predict_last_state)
{
    lw_ocp_solver_t *const solver = context->solver;
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        float *const next_state = context->iterate->z[k + 1] + LW_OCP_NU;
        float *const defect = context->qp_solution->z[k + 1] + LW_OCP_NU;
        lw_linearise_dynamics(context->iterate->z[k], &stage, defect, solver->jacobian[k]);
        if (should_predict_last_state && k == LW_OCP_HORIZON - 1) {
            lw_copy(next_state, defect, LW_OCP_NX);
        }
        FOR_EACH_STATE(i) { defect[i] -= next_state[i]; }
    }
    for (int k = 0; LW_OCP_OUTPUT_ENTRY_COUNT > 0 && k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        lw_linearise_outputs(context->iterate->z[k], &stage, solver->output_model[k]);
    }
}

LW_INLINE uint32_t get_iteration_limit(const lw_ocp_solver_t *solver, uint32_t ratio)
{
    return solver->iterations + ratio * solver->options.max_qp_iterations;
}

LW_INLINE bool has_step_control(const lw_ocp_solver_t *solver)
{
    return !LW_OCP_IS_LINEAR && solver->options.trust > 0.0f;
}

/* Returns the cycles of a linearisation, one QP iteration and the step length check. */
LW_INLINE float get_min_iteration_cycles(const lw_ocp_solver_t *solver)
{
    const bool needs_barrier = LW_OCP_NC > 0 && solver->has_active_constraints;
    const float qp_cycles = needs_barrier ? LW_OCP_INTERIOR_CYCLES : LW_OCP_BOX_CYCLES;
    return LW_OCP_LINEARISE_CYCLES + qp_cycles + (has_step_control(solver) ? LW_OCP_CHECK_CYCLES : 0.0f);
}

/* A box iteration that violates a path constraint is always followed by an interior-point iteration. */
LW_INLINE float get_reserved_cycles(const lw_ocp_solver_t *solver)
{
    return LW_OCP_NC > 0 && !solver->has_active_constraints ? LW_OCP_INTERIOR_CYCLES : 0.0f;
}

LW_INLINE bool is_budget_exhausted(const lw_ocp_solver_t *solver)
{
    return solver->remaining_cycles < get_min_iteration_cycles(solver) + get_reserved_cycles(solver);
}

/* Uses the cheaper box method while no path constraint is active. */
static lw_qp_status_t solve_qp(lw_context_t *context)
{
    lw_ocp_solver_t *const solver = context->solver;
#if LW_OCP_NC > 0
    if (solver->has_active_constraints) {
        lw_ocp_trajectory_t *const defects = context->qp_solution;
        const uint32_t limit = get_iteration_limit(solver, LW_OCP_INTERIOR_ITERATION_RATIO);
        context->qp_solution = context->scratch;
        context->scratch = defects;
        return lw_ocp_solve_interior_qp(context, context->iterate, defects, limit);
    }
#endif
    solver->remaining_cycles -= get_reserved_cycles(solver);
    const lw_qp_status_t status = lw_ocp_solve_box_qp(context, get_iteration_limit(solver, 1));
#if LW_OCP_NC > 0
    if (status == QP_NEEDS_OTHER_METHOD) {
        const uint32_t limit = get_iteration_limit(solver, LW_OCP_INTERIOR_ITERATION_RATIO);
        return lw_ocp_solve_interior_qp(context, context->qp_solution, NULL, limit);
    }
    solver->remaining_cycles += get_reserved_cycles(solver);
#endif
    return status;
}

static lw_status_t run_sqp(lw_context_t *context, bool is_shifted)
{
    lw_ocp_solver_t *const solver = context->solver;
    for (int iteration = 1;; iteration++) {
        const ptrdiff_t iterate_index = context->iterate - solver->trajectories;
        const ptrdiff_t solution_index = iterate_index == 0;
        /* The three indices add up to 3. A linear box QP reads its iterate in the first iteration only. */
        const ptrdiff_t scratch_index = LW_OCP_IS_LINEAR && LW_OCP_NC == 0 ? iterate_index
                                                                           : 3 - iterate_index - solution_index;
        context->qp_solution = &solver->trajectories[solution_index];
        context->scratch = &solver->trajectories[scratch_index];
        solver->remaining_cycles -= get_min_iteration_cycles(solver);
        linearise_problem(context, is_shifted && iteration == 1);
        const lw_qp_status_t qp_status = solve_qp(context);
        if (!lw_is_finite(context->cost)) {
            return LW_FAILED;
        }
        const bool has_converged = LW_OCP_IS_LINEAR || (has_step_control(solver) && lw_ocp_limit_step(context));
        context->iterate = context->qp_solution;
        if (qp_status == QP_SOLVED && has_converged) {
            return LW_SOLVED;
        }
        if (LW_OCP_IS_LINEAR || iteration == LW_OCP_MAX_SQP_ITERATIONS || is_budget_exhausted(solver)) {
            return LW_CAPPED;
        }
    }
}

/* Sets an initial guess that keeps the initial offset from the references if `is_tracking`, and is constant if not. */
static void start_cold(const lw_context_t *context, const float *initial_state, bool is_tracking)
{
    lw_ocp_trajectory_t *const guess = context->iterate;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, is_tracking ? k : 0);
        lw_get_initial_guess(&stage, guess->z[k]);
    }
    for (int k = LW_OCP_HORIZON; k >= 0; k--) {
        float *const state = guess->z[k] + LW_OCP_NU;
        FOR_EACH_STATE(i) { state[i] = initial_state[i] + (state[i] - guess->z[0][LW_OCP_NU + i]); }
    }
    if (needs_clamping(context->solver)) {
        clamp_inputs(context->solver, guess);
    }
    context->solver->has_active_constraints = false;
    context->solver->previous_cost = 0.0f;
}

void lw_ocp_init_solver(lw_ocp_solver_t *solver)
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

void lw_ocp_configure_solver(lw_ocp_solver_t *solver, const float *settings, const lw_ocp_options_t *options)
{
    solver->options = *options;
    solver->has_new_settings = true;
#if LW_OCP_IS_PRECOMPUTED
    solver->linear.is_valid = true;
    for (int i = 0; i < LW_OCP_WEIGHT_COUNT; i++) {
        solver->linear.is_valid &= settings[lw_weight_indices[i]] == lw_precomputed_weights[i];
    }
#else
    (void)settings;
#endif
}

void lw_ocp_shift_solution(lw_ocp_solver_t *solver, const float *fractions)
{
    if (!solver->has_warm_start) {
        return;
    }
    float(*const z)[LW_OCP_NZ] = solver->trajectories[solver->solution_index].z;
    if (fractions) {
        for (int k = 0; k < LW_OCP_HORIZON; k++) {
            const float fraction = fractions[k];
            FOR_EACH_VARIABLE(i) { z[k][i] = lw_fma(fraction, z[k + 1][i] - z[k][i], z[k][i]); }
        }
    } else {
        for (int k = 0; k < LW_OCP_HORIZON; k++) {
            FOR_EACH_VARIABLE(i) { z[k][i] = z[k + 1][i]; }
        }
    }
#if LW_OCP_NC > 0
    if (solver->has_active_constraints) {
        lw_ocp_shift_barrier(solver, fractions);
    }
#endif
    solver->is_shifted = true;
}

void lw_ocp_map_state(lw_ocp_solver_t *solver, int index, float scale, float offset)
{
    for (int k = 0; solver->has_warm_start && k <= LW_OCP_HORIZON; k++) {
        float *const state = &solver->trajectories[solver->solution_index].z[k][LW_OCP_NU + index];
        *state = lw_fma(scale, *state, offset);
    }
}

void lw_ocp_prepare_step(lw_ocp_solver_t *solver, const float *reference, const float *settings, float cycle_budget)
{
    solver->reference = reference;
    solver->settings = settings;
    solver->remaining_cycles = cycle_budget;
    if (solver->has_warm_start && needs_clamping(solver)) {
        clamp_inputs(solver, &solver->trajectories[solver->solution_index]);
    }
#if LW_OCP_IS_PRECOMPUTED
    if (solver->linear.is_valid) {
        lw_ocp_prepare_linear_qp(solver);
    }
#endif
}

lw_status_t lw_ocp_compute_feedback(lw_ocp_solver_t *solver, const float *initial_state, float *input)
{
    lw_copy(solver->trajectories[solver->solution_index].z[0] + LW_OCP_NU, initial_state, LW_OCP_NX);
#if LW_OCP_IS_PRECOMPUTED
    const lw_qp_status_t qp_status =
        solver->linear.is_valid ? lw_ocp_solve_linear_qp(solver, initial_state) : QP_NEEDS_OTHER_METHOD;
    /* An unfinished solution is used if the budget does not cover the Riccati methods. */
    if (qp_status == QP_SOLVED
        || (qp_status == QP_LIMIT_REACHED && solver->remaining_cycles < LW_OCP_FALLBACK_CYCLES)) {
        solver->has_warm_start = false;
        lw_copy(input, solver->linear.rows, LW_OCP_NU);
        return qp_status == QP_SOLVED ? LW_SOLVED : LW_CAPPED;
    }
#endif
    lw_context_t context = create_context(solver);
    lw_status_t status = LW_FAILED;
    solver->iterations = 0;
    /* If one initial guess leads to where the model is not finite, the next may not. */
    const start_t first_start = solver->has_warm_start ? START_WARM : START_TRACKING;
    for (int start = first_start; status == LW_FAILED && start <= START_CONSTANT; start++) {
        if (solver->iterations > 0 && is_budget_exhausted(solver)) {
            break;
        }
        if (start != START_WARM) {
            start_cold(&context, initial_state, start == START_TRACKING);
        }
        status = run_sqp(&context, start == START_WARM && solver->is_shifted);
    }
    lw_ocp_trajectory_t *const solution = context.iterate;
    solver->is_shifted = false;
    solver->has_new_settings = false;
    solver->solution_index = (uint8_t)(solution - solver->trajectories);
    solver->has_warm_start = status != LW_FAILED && lw_are_all_finite(solution->z[0], LW_OCP_NU);
    if (!solver->has_warm_start) {
        return LW_FAILED;
    }
    lw_copy(solution->z[LW_OCP_HORIZON], solution->z[LW_OCP_HORIZON - 1], LW_OCP_NU);
    lw_copy(input, solution->z[0], LW_OCP_NU);
    return status;
}

#if LW_OCP_IS_PRECOMPUTED
/* The precomputed methods store the rows, and of the trajectory only its initial state. */
LW_INLINE bool has_rows_only(const lw_ocp_solver_t *solver)
{
    return solver->qp_method == LW_OCP_QP_SWEEP || solver->qp_method == LW_OCP_QP_ACTIVE_SET;
}
#endif

void lw_ocp_get_trajectory(const lw_ocp_solver_t *solver, lw_ocp_trajectory_t *trajectory)
{
    *trajectory = solver->trajectories[solver->solution_index];
#if LW_OCP_IS_PRECOMPUTED
    for (int k = 0; has_rows_only(solver) && k < LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_current_stage(solver, k);
        lw_copy(trajectory->z[k], solver->linear.rows + k * LW_OCP_ROW_COUNT, LW_OCP_NU);
        lw_copy(trajectory->z[k + 1], trajectory->z[k], LW_OCP_NU);
        lw_compute_next_state(trajectory->z[k], &stage, trajectory->z[k + 1] + LW_OCP_NU);
    }
#endif
}

void lw_ocp_get_multipliers(lw_ocp_solver_t *solver, lw_ocp_multipliers_t *multipliers)
{
    *multipliers = (lw_ocp_multipliers_t){{{0.0f}}};
    if (solver->qp_method == LW_OCP_QP_BOX) {
        lw_context_t context = create_context(solver);
        context.qp_solution = context.iterate;
        context.scratch = &solver->trajectories[solver->solution_index == 0];
        lw_ocp_compute_costates(&context, multipliers);
    }
#if LW_OCP_NC > 0
    for (int k = 0; solver->qp_method == LW_OCP_QP_INTERIOR && k <= LW_OCP_HORIZON; k++) {
        lw_ocp_add_barrier_multipliers(solver, k, multipliers->rows[k]);
    }
#endif
#if LW_OCP_MAX_ACTIVE_COUNT > 0
    if (solver->qp_method == LW_OCP_QP_ACTIVE_SET) {
        lw_ocp_get_active_set_multipliers(solver, multipliers);
    }
#endif
}

void lw_ocp_get_constraint_values(const lw_ocp_solver_t *solver, int k, float *values)
{
#if LW_OCP_IS_PRECOMPUTED
    if (has_rows_only(solver)) {
        lw_copy(values, solver->linear.rows + k * LW_OCP_ROW_COUNT + LW_OCP_NU, LW_OCP_NC);
        return;
    }
#endif
    const lw_ocp_stage_t stage = get_current_stage(solver, k);
    lw_compute_constraints(solver->trajectories[solver->solution_index].z[k], &stage, values);
}
