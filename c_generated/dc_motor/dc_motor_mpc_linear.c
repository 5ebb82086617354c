/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The QP of a linear problem, with all that is constant precomputed.
 *
 * Two sweeps with precomputed gains give the unconstrained optimum. The dual Hessian, which is the change of every row
 * per unit of each multiplier, is a table too, on which Goldfarb and Idnani's dual active-set method works. */
#include "dc_motor_mpc_tables.h"

#define FEASIBILITY_TOLERANCE 1e-5f /* of a row's size */
#define MAX_ACTIVE_ERROR 1e-3f      /* of its size: an active row further from its bound shows a loss of precision */

/* Stores each stage's feedforward term in its first rows. */
void dc_motor_mpc_prepare_linear_qp(dc_motor_mpc_solver_t *solver)
{
    const dc_motor_mpc_stage_t terminal = get_current_stage(solver, DC_MOTOR_MPC_HORIZON);
    float gradient[DC_MOTOR_MPC_NZ];
    dc_motor_compute_terminal_gradient(&terminal, gradient);
    for (int k = DC_MOTOR_MPC_HORIZON - 1; k >= 0; k--) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
        float costate[DC_MOTOR_MPC_NX];
        float feedforward[DC_MOTOR_MPC_NU];
        dc_motor_copy(costate, gradient + DC_MOTOR_MPC_NU, DC_MOTOR_MPC_NX);
        dc_motor_compute_stage_gradient(costate, dc_motor_offset_hessians[DC_MOTOR_MPC_HAS_OFFSET ? k : 0], &stage, gradient);
        dc_motor_compute_feedforward(dc_motor_policies[k], gradient, feedforward);
        dc_motor_copy(solver->linear.rows + k * DC_MOTOR_MPC_ROW_COUNT, feedforward, DC_MOTOR_MPC_NU);
    }
}

/* Sets every row to the unconstrained optimum, and returns how many violate their bounds. */
static int sweep_forward(const dc_motor_mpc_solver_t *solver, const float *initial_state, dc_motor_mpc_linear_t *work)
{
    float state[DC_MOTOR_MPC_NX];
    float next_state[DC_MOTOR_MPC_NX];
    int violation_count = 0;
    dc_motor_copy(state, initial_state, DC_MOTOR_MPC_NX);
    for (int k = 0; k < DC_MOTOR_MPC_ROW_STAGE_COUNT; k++) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
        float *const rows = work->rows + k * DC_MOTOR_MPC_ROW_COUNT;
        float feedforward[DC_MOTOR_MPC_NU];
        float low[DC_MOTOR_MPC_ROW_COUNT];
        float high[DC_MOTOR_MPC_ROW_COUNT];
        FOR_EACH_INPUT(i) { feedforward[i] = k < DC_MOTOR_MPC_HORIZON ? rows[i] : 0.0f; }
        dc_motor_simulate_stage(state, feedforward, dc_motor_policies[k], &stage, rows, next_state);
        dc_motor_get_row_bounds(&stage, low, high);
        FOR_EACH_ROW(i) { violation_count += (rows[i] < low[i] || rows[i] > high[i]) && dc_motor_is_row_enforced(i, k); }
        dc_motor_copy(state, next_state, DC_MOTOR_MPC_NX);
    }
    return violation_count;
}

#if DC_MOTOR_MPC_MAX_ACTIVE_COUNT > 0
static void init_intervals(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_linear_t *work)
{
    for (int k = 0; k < DC_MOTOR_MPC_ROW_STAGE_COUNT; k++) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, k);
        float low[DC_MOTOR_MPC_ROW_COUNT];
        float high[DC_MOTOR_MPC_ROW_COUNT];
        dc_motor_get_row_bounds(&stage, low, high);
        FOR_EACH_ROW(i) {
            const float tolerance = FEASIBILITY_TOLERANCE * dc_motor_row_sizes[i];
            dc_motor_mpc_interval_t *const interval = &work->intervals[k * DC_MOTOR_MPC_ROW_COUNT + i];
            interval->low = dc_motor_is_row_enforced(i, k) ? low[i] - tolerance : -INFINITY;
            interval->high = dc_motor_is_row_enforced(i, k) ? high[i] + tolerance : INFINITY;
            work->multipliers[k * DC_MOTOR_MPC_ROW_COUNT + i] = 0.0f;
        }
    }
}

/* Sets `entering` to the row with the largest scaled distance from its interval. Returns false if there is none. */
static bool find_entering_row(const dc_motor_mpc_solver_t *solver, const dc_motor_mpc_linear_t *work, dc_motor_mpc_active_row_t *entering)
{
    int worst_row = -1;
    float max_error = 0.0f;
    DC_MOTOR_UNROLL(4)
    for (int row = 0; row < DC_MOTOR_MPC_TOTAL_ROW_COUNT; row++) {
        const dc_motor_mpc_interval_t *const interval = &work->intervals[row];
        const float error = dc_motor_max(work->rows[row] - interval->high, interval->low - work->rows[row]);
        if (error * dc_motor_row_scales[row] > max_error) {
            max_error = error * dc_motor_row_scales[row];
            worst_row = row;
        }
    }
    if (worst_row < 0) {
        return false;
    }
    const dc_motor_mpc_stage_t stage = get_current_stage(solver, worst_row / DC_MOTOR_MPC_ROW_COUNT);
    const int i = worst_row % DC_MOTOR_MPC_ROW_COUNT;
    const float multiplier = work->multipliers[worst_row];
    float low[DC_MOTOR_MPC_ROW_COUNT];
    float high[DC_MOTOR_MPC_ROW_COUNT];
    dc_motor_get_row_bounds(&stage, low, high);
    const bool is_upper = multiplier == 0.0f ? work->rows[worst_row] > high[i] : multiplier > 0.0f;
    *entering = (dc_motor_mpc_active_row_t){
        .row = worst_row,
        .bound = is_upper ? high[i] : low[i],
        .penalty = is_upper ? dc_motor_row_penalties[i] : -dc_motor_row_penalties[i],
        .multiplier = multiplier,
    };
    return true;
}

/* An active row may lie anywhere. Another lies within its bounds, or past one once its multiplier is the penalty. */
static void update_interval(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_linear_t *work, const dc_motor_mpc_active_row_t *member,
                            bool is_row_active)
{
    const float multiplier = member->multiplier;
    dc_motor_mpc_interval_t interval = {-INFINITY, INFINITY};
    if (!is_row_active) {
        const dc_motor_mpc_stage_t stage = get_current_stage(solver, member->row / DC_MOTOR_MPC_ROW_COUNT);
        const int i = member->row % DC_MOTOR_MPC_ROW_COUNT;
        const float tolerance = FEASIBILITY_TOLERANCE * dc_motor_row_sizes[i];
        float low[DC_MOTOR_MPC_ROW_COUNT];
        float high[DC_MOTOR_MPC_ROW_COUNT];
        dc_motor_get_row_bounds(&stage, low, high);
        if (multiplier == 0.0f) {
            interval.low = low[i] - tolerance;
            interval.high = high[i] + tolerance;
        } else if (multiplier > 0.0f) {
            interval.low = high[i] - tolerance;
        } else if (multiplier < 0.0f) {
            interval.high = low[i] + tolerance;
        }
    }
    work->intervals[member->row] = interval;
    work->multipliers[member->row] = multiplier;
}

/* Writes the factor's row for `row` at position `count` of the active set. Returns its pivot, which is the row's
 * sensitivity while those before it stay at their bounds. */
static float extend_factor(dc_motor_mpc_linear_t *work, int count, int row)
{
    float *const new_row = work->factor + count * (count + 1) / 2;
    const float *factor_row = work->factor;
    float scaled[DC_MOTOR_MPC_MAX_ACTIVE_COUNT + 1];
    float pivot = dc_motor_dual_hessian[row][row];
    for (int a = 0; a < count; a++) {
        float sum = dc_motor_dual_hessian[row][work->active_set[a].row];
        for (int b = 0; b < a; b++) {
            sum = dc_motor_fma(-factor_row[b], scaled[b], sum);
        }
        scaled[a] = sum;
        new_row[a] = sum * factor_row[a];
        pivot = dc_motor_fma(-new_row[a], sum, pivot);
        factor_row += a + 1;
    }
    pivot = dc_motor_max(pivot, MIN_PIVOT * dc_motor_dual_hessian[row][row]);
    new_row[count] = 1.0f / pivot;
    return pivot;
}

/* Computes the decrease of each active multiplier per unit of the multiplier of the row last given to extend_factor. */
static void compute_dual_direction(const dc_motor_mpc_linear_t *work, int count, float *direction)
{
    const float *factor_row = work->factor + count * (count + 1) / 2;
    for (int a = 0; a < count; a++) {
        direction[a] = factor_row[a];
    }
    for (int a = count - 1; a > 0; a--) {
        factor_row -= a + 1;
        for (int b = 0; b < a; b++) {
            direction[b] = dc_motor_fma(-factor_row[b], direction[a], direction[b]);
        }
    }
}

/* Updates every row for the steps of the first `count` multipliers of the active set. */
static void update_rows(dc_motor_mpc_linear_t *work, int count, const float *multiplier_steps)
{
    for (int first = 0; first < DC_MOTOR_MPC_TOTAL_ROW_COUNT; first += DC_MOTOR_MPC_TILE_SIZE) {
        float sums[DC_MOTOR_MPC_TILE_SIZE];
        dc_motor_copy(sums, work->rows + first, DC_MOTOR_MPC_TILE_SIZE);
        for (int a = 0; a < count; a++) {
            const float *const sensitivities = dc_motor_dual_hessian[work->active_set[a].row] + first;
            DC_MOTOR_UNROLL(16)
            for (int i = 0; i < DC_MOTOR_MPC_TILE_SIZE; i++) {
                sums[i] = dc_motor_fma(-sensitivities[i], multiplier_steps[a], sums[i]);
            }
        }
        dc_motor_copy(work->rows + first, sums, DC_MOTOR_MPC_TILE_SIZE);
    }
}

/* Moves the entering row, at position `count`, towards its bound while the active rows stay at theirs. Returns the
 * position of the first multiplier to reach zero or its penalty, or -1 if the bound was reached. */
static int take_dual_step(dc_motor_mpc_linear_t *work, int count)
{
    dc_motor_mpc_active_row_t *const active_set = work->active_set;
    const float pivot = extend_factor(work, count, active_set[count].row);
    const float full_step = (active_set[count].bound - work->rows[active_set[count].row]) / pivot;
    float steps[DC_MOTOR_MPC_MAX_ACTIVE_COUNT + 1];
    float length = 1.0f;
    float blocking_multiplier = 0.0f;
    int blocking_index = -1;
    compute_dual_direction(work, count, steps);
    steps[count] = -1.0f;
    for (int a = 0; a <= count; a++) {
        const float step = steps[a] * full_step;
        const float limit = step * active_set[a].penalty > 0.0f ? active_set[a].penalty : 0.0f;
        const float distance = fabsf(limit - active_set[a].multiplier);
        if (distance < length * fabsf(step)) {
            length = distance / fabsf(step);
            blocking_multiplier = limit;
            blocking_index = a;
        }
    }
    for (int a = 0; a <= count; a++) {
        steps[a] *= length * full_step;
        active_set[a].multiplier += steps[a];
    }
    update_rows(work, count + 1, steps);
    if (blocking_index >= 0) {
        active_set[blocking_index].multiplier = blocking_multiplier;
    }
    return blocking_index;
}

static float estimate_iteration_cycles(int active_count, int unfactored_count)
{
    const float n = (float)active_count;
    const float factor_cycles = DC_MOTOR_MPC_FACTOR_ENTRY_CYCLES * (2.0f * n + (float)unfactored_count * n);
    return DC_MOTOR_MPC_ACTIVE_SET_CYCLES + n * (DC_MOTOR_MPC_ACTIVE_ROW_CYCLES + factor_cycles);
}

static dc_motor_qp_status_t run_active_set_method(dc_motor_mpc_solver_t *solver, dc_motor_mpc_linear_t *work)
{
    dc_motor_mpc_active_row_t *const active_set = work->active_set;
    int count = 0;
    int factored_count = 0;
    bool has_entering_row = false;
    /* Beyond the break-even point the Riccati methods are faster, if the budget covers them. */
    const bool is_only_method = solver->remaining_cycles < DC_MOTOR_MPC_FALLBACK_CYCLES + DC_MOTOR_MPC_BREAK_EVEN_CYCLES;
    float available_cycles = is_only_method ? solver->remaining_cycles : DC_MOTOR_MPC_BREAK_EVEN_CYCLES;
    while (has_entering_row || find_entering_row(solver, work, &active_set[count])) {
        const float cycles = estimate_iteration_cycles(count, count - factored_count);
        available_cycles -= cycles;
        if (count == DC_MOTOR_MPC_MAX_ACTIVE_COUNT || available_cycles < 0.0f || !consume_budget(solver, cycles)) {
            work->active_count = count + has_entering_row;
            return QP_LIMIT_REACHED;
        }
        solver->iterations++;
        for (; factored_count < count; factored_count++) {
            extend_factor(work, factored_count, active_set[factored_count].row);
        }
        const int blocking_index = take_dual_step(work, count);
        const bool has_reached_bound = blocking_index < 0;
        update_interval(solver, work, &active_set[has_reached_bound ? count : blocking_index], has_reached_bound);
        has_entering_row = !has_reached_bound && blocking_index < count;
        if (has_reached_bound) {
            count++;
            factored_count = count;
        } else if (has_entering_row) {
            /* The blocking row leaves the active set. */
            factored_count = blocking_index;
            count--;
            for (int a = blocking_index; a <= count; a++) {
                active_set[a] = active_set[a + 1];
            }
        }
    }
    work->active_count = count;
    for (const dc_motor_mpc_active_row_t *member = active_set; member < active_set + count; member++) {
        const float error = fabsf(work->rows[member->row] - member->bound);
        if (!(error <= MAX_ACTIVE_ERROR * dc_motor_row_sizes[member->row % DC_MOTOR_MPC_ROW_COUNT])) {
            return QP_LIMIT_REACHED;
        }
        work->rows[member->row] = member->bound;
    }
    return QP_SOLVED;
}

void dc_motor_mpc_get_active_set_multipliers(const dc_motor_mpc_solver_t *solver, dc_motor_mpc_multipliers_t *multipliers)
{
    const dc_motor_mpc_linear_t *const work = &solver->linear;
    for (int k = 0; k < DC_MOTOR_MPC_ROW_STAGE_COUNT; k++) {
        dc_motor_copy(multipliers->rows[k], work->multipliers + k * DC_MOTOR_MPC_ROW_COUNT, DC_MOTOR_MPC_ROW_COUNT);
    }
    for (int a = 0; a < work->active_count; a++) {
        const int row = work->active_set[a].row;
        multipliers->rows[row / DC_MOTOR_MPC_ROW_COUNT][row % DC_MOTOR_MPC_ROW_COUNT] = work->active_set[a].multiplier;
    }
}
#endif

dc_motor_qp_status_t dc_motor_mpc_solve_linear_qp(dc_motor_mpc_solver_t *solver, const float *initial_state)
{
    dc_motor_mpc_linear_t *const work = &solver->linear;
    const int violation_count = sweep_forward(solver, initial_state, work);
    dc_motor_qp_status_t status = violation_count > 0 ? QP_LIMIT_REACHED : QP_SOLVED;
    solver->qp_method = DC_MOTOR_MPC_QP_SWEEP;
    solver->iterations = 1;
    solver->remaining_cycles -= DC_MOTOR_MPC_SWEEP_CYCLES;
#if DC_MOTOR_MPC_MAX_ACTIVE_COUNT > 0
    if (violation_count > 0
        && (violation_count <= DC_MOTOR_MPC_MAX_ACTIVE_COUNT || solver->remaining_cycles < DC_MOTOR_MPC_FALLBACK_CYCLES)) {
        solver->qp_method = DC_MOTOR_MPC_QP_ACTIVE_SET;
        init_intervals(solver, work);
        status = run_active_set_method(solver, work);
    }
#endif
    return dc_motor_are_all_finite(work->rows, DC_MOTOR_MPC_NU) ? status : QP_NEEDS_OTHER_METHOD;
}
