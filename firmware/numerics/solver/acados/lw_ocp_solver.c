/* Sequential quadratic programming (SQP) with multiple shooting: acados computes each step, and a line search on an
 * augmented Lagrangian accepts it.
 *
 * acados' own loop stops on absolute residuals, and prints at its iteration limit. This one stops on the predicted
 * cost reduction, as the native solver does. Every iterate satisfies the input bounds. */
#include <float.h>
#include <string.h>

#include "lw_ocp_problem.h"

#define ARMIJO_FRACTION 0.5        /* large, because a poorly predicted step may reach another local minimum */
#define BACKTRACK_RATIO 0.7
#define MAX_BACKTRACKS 20
#define DEFECT_WEIGHT 3.0          /* in scaled units, removing a defect costs a few times its square */
#define MAX_DISCOUNT_FRACTION 0.01 /* of the cost: the penalty discount that a converged iterate may have */
#define MAX_WARM_COST_RATIO 100.0  /* of the cost of a cold start: a more expensive warm start is discarded */
#define QP_ACCURACY_FRACTION 0.02  /* of the cost tolerance */
#define MIN_COST_SCALE 1e-6

/* The layout of the result of lw_evaluate_bounds. */
#define GUESS_OFFSET (2 * LW_OCP_ROW_COUNT)
#define BOUNDS_RESULT_COUNT (GUESS_OFFSET + LW_OCP_NU)

static const double zero_z[LW_OCP_NZ];

static double clamp_value(double value, double low, double high)
{
    return value < low ? low : (value > high ? high : value);
}

static double compute_violation(const lw_ocp_solver_t *solver, int k, int c, double value)
{
    if (!is_enforced(&lw_constraints[c], k)) {
        return 0.0;
    }
    return fabs(value - clamp_value(value, solver->low[k][LW_OCP_NU + c], solver->high[k][LW_OCP_NU + c]));
}

/* Returns the cost of stage k with its penalties, and sets its `constraints`, at z + step and linearised at z. */
static double compute_stage_cost(const lw_ocp_solver_t *solver, int k, const double *z, const double *step,
                                 double *constraints)
{
    double result[1 + LW_AT_LEAST_ONE(LW_OCP_NC)];
    (k < LW_OCP_HORIZON ? lw_evaluate_stage : lw_evaluate_terminal)(z, solver->stage_data[k], step, result);
    double cost = result[0];
    for (int c = 0; c < LW_OCP_NC; c++) {
        constraints[c] = result[1 + c];
        cost += lw_constraints[c].penalty * compute_violation(solver, k, c, constraints[c]);
    }
    return cost;
}

static void update_cost(const lw_ocp_solver_t *solver, lw_ocp_iterate_t *iterate)
{
    iterate->cost = 0.0;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        iterate->cost += compute_stage_cost(solver, k, iterate->z[k], zero_z, iterate->constraints[k]);
    }
}

static void update_defects(const lw_ocp_solver_t *solver, lw_ocp_iterate_t *iterate)
{
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        lw_compute_next_state(iterate->z[k], solver->stage_data[k], iterate->defects[k]);
        for (int i = 0; i < LW_OCP_NX; i++) {
            iterate->defects[k][i] -= iterate->z[k + 1][LW_OCP_NU + i];
        }
    }
}

static double compute_squared_norm(const double *values, int count)
{
    double sum = 0.0;
    for (int i = 0; i < count; i++) {
        sum += values[i] * values[i];
    }
    return sum;
}

static double compute_defect_cost(const lw_ocp_iterate_t *iterate)
{
    double cost = 0.0;
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        cost += DEFECT_WEIGHT * compute_squared_norm(iterate->defects[k], LW_OCP_NX);
    }
    return cost;
}

/* The augmented Lagrangian, which estimates the cost of the iterate without its defects. */
static double compute_merit(const lw_ocp_solver_t *solver, const lw_ocp_iterate_t *iterate)
{
    double merit = iterate->cost + compute_defect_cost(iterate);
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        for (int i = 0; i < LW_OCP_NX; i++) {
            merit += solver->costates[k][i] * iterate->defects[k][i];
        }
    }
    return merit;
}

static double compute_cost_tolerance(const lw_ocp_solver_t *solver, double cost)
{
    return ((double)solver->options.tolerance + (double)FLT_EPSILON) * (fabs(cost) + MIN_COST_SCALE);
}

/* Returns the merit after the full step, on the linearised problem. */
static double predict_merit(const lw_ocp_solver_t *solver)
{
    double merit = 0.0;
    double constraints[LW_AT_LEAST_ONE(LW_OCP_NC)];
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        merit += compute_stage_cost(solver, k, solver->iterate.z[k], solver->step[k], constraints);
    }
    return merit;
}

/* Sets the trial iterate, and returns its merit. */
static double evaluate_trial(lw_ocp_solver_t *solver, double step_length)
{
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        for (int i = 0; i < LW_OCP_NZ; i++) {
            const double value = solver->iterate.z[k][i] + step_length * solver->step[k][i];
            solver->trial.z[k][i] = i < LW_OCP_NU ? clamp_value(value, solver->low[k][i], solver->high[k][i]) : value;
        }
    }
    update_cost(solver, &solver->trial);
    update_defects(solver, &solver->trial);
    return compute_merit(solver, &solver->trial);
}

/* A step along a curved constraint violates it slightly, and the exact penalty would reject every such step (the
 * Maratos effect). Returns by how much the trial's penalties exceed the cost of correcting that in the next step. */
static double compute_penalty_discount(const lw_ocp_solver_t *solver, double step_length, double cost)
{
    double discount = 0.0;
    for (int k = 0; LW_OCP_NC > 0 && k <= LW_OCP_HORIZON; k++) {
        double step[LW_OCP_NZ];
        double predicted[LW_AT_LEAST_ONE(LW_OCP_NC)];
        for (int i = 0; i < LW_OCP_NZ; i++) {
            step[i] = step_length * solver->step[k][i];
        }
        compute_stage_cost(solver, k, solver->iterate.z[k], step, predicted);
        for (int c = 0; c < LW_OCP_NC; c++) {
            const double violation = compute_violation(solver, k, c, solver->trial.constraints[k][c]);
            const double unpredicted = violation - compute_violation(solver, k, c, predicted[c]);
            const double multiplier = sqrt(2.0 * fabs(cost)) + DEFECT_WEIGHT * unpredicted;
            discount += fmax(unpredicted, 0.0) * fmax(lw_constraints[c].penalty - multiplier, 0.0);
        }
    }
    return discount;
}

typedef enum { STEP_IMPROVED, STEP_CONVERGED, STEP_STALLED } step_result_t;

static step_result_t run_line_search(lw_ocp_solver_t *solver)
{
    const double merit = compute_merit(solver, &solver->iterate);
    const double predicted_merit = predict_merit(solver);
    const double predicted_reduction = merit - predicted_merit;
    const double tolerance = compute_cost_tolerance(solver, predicted_merit);
    const bool is_negligible = predicted_reduction <= tolerance;
    double step_length = 1.0;
    for (int attempt = 0; attempt <= MAX_BACKTRACKS; attempt++) {
        const double reduction = merit - evaluate_trial(solver, step_length);
        const double discount = compute_penalty_discount(solver, step_length, predicted_merit);
        const double discounted_reduction = reduction + discount;
        if (discounted_reduction >= ARMIJO_FRACTION * step_length * fabs(predicted_reduction)
            || (is_negligible && discounted_reduction >= -tolerance)) {
            solver->iterate = solver->trial;
            const bool is_as_predicted = attempt == 0 && fabs(reduction - predicted_reduction) <= tolerance;
            const bool is_feasible = compute_defect_cost(&solver->iterate) <= tolerance
                                     && discount <= tolerance + fabs(predicted_merit) * MAX_DISCOUNT_FRACTION;
            return is_feasible && (is_negligible || is_as_predicted) ? STEP_CONVERGED : STEP_IMPROVED;
        }
        step_length *= BACKTRACK_RATIO;
    }
    return STEP_STALLED;
}

static lw_status_t run_sqp(lw_ocp_solver_t *solver)
{
    lw_ocp_iterate_t *const iterate = &solver->iterate;
    bool has_improved = false;
    update_defects(solver, iterate);
    while (solver->sqp_iterations < LW_OCP_MAX_SQP_ITERATIONS) {
        const double cost_scale = fabs(iterate->cost) + compute_defect_cost(iterate) + MIN_COST_SCALE;
        const double accuracy = QP_ACCURACY_FRACTION * compute_cost_tolerance(solver, iterate->cost);
        const lw_qp_status_t qp_status =
            isfinite(cost_scale) ? lw_ocp_solve_qp(solver, cost_scale, accuracy) : QP_FAILED;
        if (qp_status == QP_FAILED) {
            return has_improved ? LW_CAPPED : LW_FAILED;
        }
        solver->sqp_iterations++;
        const step_result_t result = run_line_search(solver);
        if (result == STEP_STALLED) {
            return has_improved || qp_status == QP_SOLVED ? LW_CAPPED : LW_FAILED;
        }
        has_improved = true;
        const bool is_accurate = qp_status == QP_SOLVED && accuracy <= compute_cost_tolerance(solver, iterate->cost);
        if (result == STEP_CONVERGED && is_accurate) {
            return LW_SOLVED;
        }
    }
    return LW_CAPPED;
}

/* Sets a constant state, and each input's reference or nominal value. */
static void set_cold_start(const lw_ocp_solver_t *solver, const float *initial_state, lw_ocp_iterate_t *iterate)
{
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        double result[BOUNDS_RESULT_COUNT];
        lw_evaluate_bounds(zero_z, solver->stage_data[k], result);
        for (int i = 0; i < LW_OCP_NU; i++) {
            iterate->z[k][i] = result[GUESS_OFFSET + i];
        }
        for (int i = LW_OCP_NU; i < LW_OCP_NZ; i++) {
            iterate->z[k][i] = (double)initial_state[i - LW_OCP_NU] / lw_units[i];
        }
    }
    update_cost(solver, iterate);
}

/* Gives the warm start the initial state of `cold_start`. Returns whether its cost is still acceptable. */
static bool set_warm_start(lw_ocp_solver_t *solver, const lw_ocp_iterate_t *cold_start)
{
    double *const state = solver->iterate.z[0] + LW_OCP_NU;
    double prediction_error[LW_OCP_NX];
    for (int i = 0; i < LW_OCP_NX; i++) {
        prediction_error[i] = cold_start->z[0][LW_OCP_NU + i] - state[i];
        state[i] = cold_start->z[0][LW_OCP_NU + i];
    }
    update_cost(solver, &solver->iterate);
    const double cost = solver->iterate.cost + compute_squared_norm(prediction_error, LW_OCP_NX);
    return cost <= cold_start->cost + MAX_WARM_COST_RATIO * fabs(cold_start->cost);
}

/* Converts `count` values, and returns the end of the result. */
static double *append_doubles(double *to, const float *from, int count)
{
    for (int i = 0; i < count; i++) {
        to[i] = (double)from[i];
    }
    return to + count;
}

static void load_stage(lw_ocp_solver_t *solver, lw_ocp_stage_t stage, int k)
{
    double *end = append_doubles(solver->stage_data[k], stage.reference, LW_OCP_NR);
    end = append_doubles(end, stage.settings, LW_OCP_SHARED_COUNT);
    end = append_doubles(end, stage.staged, LW_OCP_STAGED_COUNT);
    append_doubles(end, stage.constants, LW_OCP_CONSTANT_COUNT);
    double result[BOUNDS_RESULT_COUNT];
    lw_evaluate_bounds(zero_z, solver->stage_data[k], result);
    memcpy(solver->low[k], result, sizeof solver->low[k]);
    memcpy(solver->high[k], result + LW_OCP_ROW_COUNT, sizeof solver->high[k]);
    for (int i = LW_OCP_NU; i < LW_OCP_ROW_COUNT; i++) {
        const double margin = lw_constraints[i - LW_OCP_NU].margin;
        if (solver->high[k][i] - solver->low[k][i] < margin) {
            solver->low[k][i] -= margin;
            solver->high[k][i] += margin;
        }
    }
}

void lw_ocp_init_solver(lw_ocp_solver_t *solver)
{
    solver->iterations = 0;
    solver->has_warm_start = false;
    solver->is_shifted = false;
}

void lw_ocp_configure_solver(lw_ocp_solver_t *solver, const float *settings, const lw_ocp_options_t *options)
{
    solver->options = *options;
    (void)settings; /* each step reads them */
}

void lw_ocp_shift_solution(lw_ocp_solver_t *solver, const float *fractions)
{
    double(*const z)[LW_OCP_NZ] = solver->iterate.z;
    if (!solver->has_warm_start) {
        return;
    }
    memcpy(z[LW_OCP_HORIZON], z[LW_OCP_HORIZON - 1], LW_OCP_NU * sizeof(double));
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        const double fraction = fractions ? (double)fractions[k] : 1.0;
        for (int i = 0; i < LW_OCP_NZ; i++) {
            z[k][i] += fraction * (z[k + 1][i] - z[k][i]);
        }
    }
    solver->is_shifted = true;
}

void lw_ocp_map_state(lw_ocp_solver_t *solver, int index, float scale, float offset)
{
    for (int k = 0; solver->has_warm_start && k <= LW_OCP_HORIZON; k++) {
        double *const state = &solver->iterate.z[k][LW_OCP_NU + index];
        *state = (double)scale * *state + (double)offset / lw_units[LW_OCP_NU + index];
    }
}

void lw_ocp_prepare_step(lw_ocp_solver_t *solver, const float *reference, const float *settings, float cycle_budget)
{
    double(*const z)[LW_OCP_NZ] = solver->iterate.z;
    const int last = LW_OCP_HORIZON - 1;
    (void)cycle_budget;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        load_stage(solver, lw_ocp_get_stage(reference, settings, k), k);
    }
    for (int k = 0; solver->has_warm_start && k <= last; k++) {
        for (int i = 0; i < LW_OCP_NU; i++) {
            z[k][i] = clamp_value(z[k][i], solver->low[k][i], solver->high[k][i]);
        }
    }
    if (solver->is_shifted) {
        lw_compute_next_state(z[last], solver->stage_data[last], z[LW_OCP_HORIZON] + LW_OCP_NU);
        solver->is_shifted = false;
    }
}

lw_status_t lw_ocp_compute_feedback(lw_ocp_solver_t *solver, const float *initial_state, float *input)
{
    lw_status_t status = LW_FAILED;
    solver->iterations = 0;
    solver->sqp_iterations = 0;
    if (solver->has_warm_start) {
        set_cold_start(solver, initial_state, &solver->trial);
        status = set_warm_start(solver, &solver->trial) ? run_sqp(solver) : LW_FAILED;
    }
    if (status == LW_FAILED && solver->sqp_iterations < LW_OCP_MAX_SQP_ITERATIONS) {
        set_cold_start(solver, initial_state, &solver->iterate);
        status = run_sqp(solver);
    }
    solver->has_warm_start = status != LW_FAILED;
    for (int i = 0; i < LW_OCP_NU; i++) {
        solver->has_warm_start &= fabs(solver->iterate.z[0][i] * lw_units[i]) <= (double)FLT_MAX;
    }
    if (!solver->has_warm_start) {
        return LW_FAILED;
    }
    for (int i = 0; i < LW_OCP_NU; i++) {
        input[i] = (float)(solver->iterate.z[0][i] * lw_units[i]);
    }
    return status;
}

void lw_ocp_get_trajectory(const lw_ocp_solver_t *solver, lw_ocp_trajectory_t *trajectory)
{
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        for (int i = 0; i < LW_OCP_NZ; i++) {
            trajectory->z[k][i] = (float)(solver->iterate.z[k][i] * lw_units[i]);
        }
    }
    lw_copy(trajectory->z[LW_OCP_HORIZON], trajectory->z[LW_OCP_HORIZON - 1], LW_OCP_NU);
}

void lw_ocp_get_multipliers(lw_ocp_solver_t *solver, lw_ocp_multipliers_t *multipliers)
{
    *multipliers = solver->multipliers;
}

void lw_ocp_get_constraint_values(const lw_ocp_solver_t *solver, int k, float *values)
{
    for (int c = 0; c < LW_OCP_NC; c++) {
        values[c] = (float)(solver->iterate.constraints[k][c] * lw_constraints[c].unit);
    }
}
