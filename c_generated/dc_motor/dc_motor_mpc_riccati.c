/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The backward Riccati recursion. At each stage the cost to go is a quadratic q in the inputs and states. A small
 * bound-constrained QP determines the inputs, and eliminating them leaves the quadratic in the states alone. */
#include "dc_motor_mpc_problem.h"

#define GRADIENT DC_MOTOR_MPC_NZ /* the column of a quadratic */
#define TILE_WIDTH (DC_MOTOR_MPC_NU <= 4 ? 4 : 2)
#define FOR_EACH_BELOW(j, i) DC_MOTOR_UNROLL(6) for (int j = 0; j < i; j++)
#define FOR_EACH_TILE_COLUMN(c, first) DC_MOTOR_UNROLL(4) for (int c = 0; c < TILE_WIDTH; c++) if (first + c < DC_MOTOR_MPC_NX)

DC_MOTOR_INLINE bool is_active(uint32_t active_mask, int input_index) { return active_mask >> input_index & 1u; }

DC_MOTOR_INLINE void factorise_hessian(const dc_motor_quadratic_t q, uint32_t active_mask, dc_motor_mpc_factor_t *factor)
{
    FOR_EACH_INPUT(i) {
        float scaled[DC_MOTOR_MPC_NU];
        float pivot = q[i][i];
        FOR_EACH_BELOW(j, i) {
            scaled[j] = q[j][i];
            FOR_EACH_BELOW(m, j) { scaled[j] = dc_motor_fma(-scaled[m], factor->lower[j][m], scaled[j]); }
            factor->lower[i][j] = scaled[j] * factor->inverse_pivot[j];
            pivot = dc_motor_fma(-scaled[j], factor->lower[i][j], pivot);
        }
        const bool is_free = !is_active(active_mask, i) && q[i][i] > FLT_MIN / MIN_PIVOT;
        factor->inverse_pivot[i] = is_free ? 1.0f / dc_motor_max(pivot, MIN_PIVOT * q[i][i]) : 0.0f;
    }
}

/* Replaces `vector` by inverse(L) vector, and sets `scaled` to -inverse(D) times that. */
DC_MOTOR_INLINE void solve_lower(const dc_motor_mpc_factor_t *factor, float *vector, float *scaled)
{
    FOR_EACH_INPUT(i) {
        FOR_EACH_BELOW(j, i) { vector[i] = dc_motor_fma(-factor->lower[i][j], vector[j], vector[i]); }
        scaled[i] = -(vector[i] * factor->inverse_pivot[i]);
    }
}

/* Replaces `vector` by inverse(L') vector. */
DC_MOTOR_INLINE void solve_upper(const dc_motor_mpc_factor_t *factor, float *vector)
{
    FOR_EACH_INPUT(reverse_index) {
        const int i = DC_MOTOR_MPC_NU - 1 - reverse_index;
        FOR_EACH_BELOW(j, i) { vector[j] = dc_motor_fma(-factor->lower[i][j], vector[i], vector[j]); }
    }
}

DC_MOTOR_INLINE void solve_input_step(const dc_motor_mpc_factor_t *factor, const float *gradient, float *step)
{
    float vector[DC_MOTOR_MPC_NU];
    dc_motor_copy(vector, gradient, DC_MOTOR_MPC_NU);
    solve_lower(factor, vector, step);
    solve_upper(factor, step);
}

void dc_motor_mpc_solve_input_step(const dc_motor_mpc_factor_t *factor, const float *gradient, float *step)
{
    solve_input_step(factor, gradient, step);
}

DC_MOTOR_INLINE float get_input_hessian(const dc_motor_quadratic_t q, int i, int j) { return i < j ? q[i][j] : q[j][i]; }

/* Minimises q over the inputs by a primal active-set method that starts at `input`. Sets the `optimum`, the `gradient`
 * there and the `factor`, and returns the active set as a bit mask. */
DC_MOTOR_INLINE uint32_t solve_stage_qp(const dc_motor_quadratic_t q, const dc_motor_mpc_stage_t *stage, const float *input,
                                  float *optimum, float *gradient, dc_motor_mpc_factor_t *factor)
{
    uint32_t active_mask = 0;
    float low[DC_MOTOR_MPC_NU];
    float high[DC_MOTOR_MPC_NU];
    dc_motor_get_input_bounds(stage, low, high);
    if (DC_MOTOR_MPC_NU == 1) {
        /* Clipping is exact for one input. */
        factorise_hessian(q, 0, factor);
        const float unconstrained = dc_motor_fma(-q[0][GRADIENT], factor->inverse_pivot[0], input[0]);
        active_mask = unconstrained < low[0] || unconstrained > high[0];
        optimum[0] = active_mask ? dc_motor_clamp(unconstrained, low[0], high[0]) : unconstrained;
        gradient[0] = active_mask ? dc_motor_fma(q[0][0], optimum[0] - input[0], q[0][GRADIENT]) : 0.0f;
        factor->inverse_pivot[0] = active_mask ? 0.0f : factor->inverse_pivot[0];
        return active_mask;
    }
    FOR_EACH_INPUT(i) {
        optimum[i] = input[i];
        gradient[i] = q[i][GRADIENT];
        active_mask |= (uint32_t)(gradient[i] > 0.0f ? optimum[i] <= low[i] : optimum[i] >= high[i]) << i;
    }
    for (int iteration = 0;; iteration++) {
        float step[DC_MOTOR_MPC_NU];
        float step_length = 1.0f;
        int changed_index = -1;
        factorise_hessian(q, active_mask, factor);
        solve_input_step(factor, gradient, step);
        FOR_EACH_INPUT(i) {
            const float slack = (step[i] > 0.0f ? high[i] : low[i]) - optimum[i];
            if (fabsf(slack) < step_length * fabsf(step[i])) {
                step_length = slack / step[i];
                changed_index = i;
            }
        }
        FOR_EACH_INPUT(i) {
            const float bound = step[i] > 0.0f ? high[i] : low[i];
            step[i] *= step_length;
            optimum[i] = i == changed_index ? bound : optimum[i] + step[i];
        }
        if (changed_index < 0 && active_mask == 0) {
            FOR_EACH_INPUT(i) { gradient[i] = 0.0f; }
            return 0;
        }
        FOR_EACH_INPUT(i) {
            FOR_EACH_INPUT(j) { gradient[i] = dc_motor_fma(get_input_hessian(q, i, j), step[j], gradient[i]); }
        }
        if (changed_index < 0) {
            /* Release a bound whose multiplier has the wrong sign. */
            FOR_EACH_INPUT(i) {
                const bool can_descend = gradient[i] > 0.0f ? optimum[i] > low[i] : optimum[i] < high[i];
                if (is_active(active_mask, i) && can_descend && gradient[i] != 0.0f) {
                    changed_index = i;
                }
            }
        }
        if (changed_index < 0 || iteration == 3 * DC_MOTOR_MPC_NU) {
            return active_mask;
        }
        active_mask ^= 1u << changed_index;
    }
}

/* Gives each active input the gain that it would have if it alone were released, so that the forward sweep can
 * detect when to release it. */
static void set_active_gains(const dc_motor_quadratic_t q, uint32_t active_mask, const float *gradient,
                             dc_motor_mpc_policy_t *policy)
{
    for (int i = 0; i < DC_MOTOR_MPC_NU; i++) {
        if (is_active(active_mask, i) && q[i][i] > FLT_MIN) {
            const float scale = -1.0f / q[i][i];
            float sums[DC_MOTOR_MPC_NX];
            FOR_EACH_STATE(j) { sums[j] = q[i][DC_MOTOR_MPC_NU + j]; }
            for (int m = 0; m < DC_MOTOR_MPC_NU; m++) {
                if (!is_active(active_mask, m)) {
                    const float coupling = get_input_hessian(q, i, m);
                    FOR_EACH_STATE(j) { sums[j] = dc_motor_fma(coupling, policy->gain[m][j], sums[j]); }
                }
            }
            FOR_EACH_STATE(j) { policy->gain[i][j] = scale * sums[j]; }
            policy->bound_excess[i] = scale * gradient[i];
        }
    }
}

/* Updates row m of the Schur complement, in the columns from first + skip_count to the end of the tile. */
DC_MOTOR_INLINE void update_schur_row(dc_motor_quadratic_t q, const float *reduced, int m, int first, int skip_count,
                                const float scaled[][DC_MOTOR_MPC_NU])
{
    float row[DC_MOTOR_MPC_NU];
    float sums[TILE_WIDTH] = {0.0f};
    FOR_EACH_INPUT(i) { row[i] = reduced[i]; }
    FOR_EACH_TILE_COLUMN(c, first) { sums[c] = c >= skip_count ? q[DC_MOTOR_MPC_NU + m][DC_MOTOR_MPC_NU + first + c] : 0.0f; }
    FOR_EACH_INPUT(i) {
        FOR_EACH_TILE_COLUMN(c, first) { sums[c] = dc_motor_fma(-row[i], scaled[c][i], sums[c]); }
    }
    FOR_EACH_TILE_COLUMN(c, first) {
        if (c >= skip_count) {
            q[DC_MOTOR_MPC_NU + first + c][DC_MOTOR_MPC_NU + m] = sums[c];
            q[DC_MOTOR_MPC_NU + m][DC_MOTOR_MPC_NU + first + c] = sums[c];
        }
    }
}

/* Sets the stage's gains, and leaves the cost to go after `input_step` in the states' block of q. */
DC_MOTOR_INLINE void eliminate_inputs(dc_motor_quadratic_t q, const dc_motor_mpc_factor_t *factor, const float *input_step,
                                dc_motor_mpc_policy_t *policy)
{
    float reduced[DC_MOTOR_MPC_NX][DC_MOTOR_MPC_NU];
    DC_MOTOR_UNROLL(4)
    for (int j = 0; j < DC_MOTOR_MPC_NX; j++) {
        float column[DC_MOTOR_MPC_NU];
        float gain[DC_MOTOR_MPC_NU];
        float gradient = q[DC_MOTOR_MPC_NU + j][GRADIENT];
        FOR_EACH_INPUT(i) {
            column[i] = q[i][DC_MOTOR_MPC_NU + j];
            gradient = dc_motor_fma(column[i], input_step[i], gradient);
        }
        q[DC_MOTOR_MPC_NU + j][GRADIENT] = gradient;
        solve_lower(factor, column, gain);
        FOR_EACH_INPUT(i) { reduced[j][i] = column[i]; }
        solve_upper(factor, gain);
        FOR_EACH_INPUT(i) { policy->gain[i][j] = gain[i]; }
    }
    /* A tile of columns stays in registers while the rows above it are updated. */
    DC_MOTOR_UNROLL(8)
    for (int first = 0; first < DC_MOTOR_MPC_NX; first += TILE_WIDTH) {
        float scaled[TILE_WIDTH][DC_MOTOR_MPC_NU] = {{0.0f}};
        const float(*const tile)[DC_MOTOR_MPC_NU] = (const float(*)[DC_MOTOR_MPC_NU])scaled;
        if (DC_MOTOR_MPC_NX > TILE_WIDTH) {
            DC_MOTOR_COMPILER_BARRIER(reduced);
        }
        FOR_EACH_TILE_COLUMN(c, first) {
            FOR_EACH_INPUT(i) { scaled[c][i] = reduced[first + c][i] * factor->inverse_pivot[i]; }
        }
        for (int m = 0; m < first; m++) {
            update_schur_row(q, reduced[m], m, first, 0, tile);
        }
        FOR_EACH_TILE_COLUMN(c, first) { update_schur_row(q, reduced[first + c], first + c, first, c, tile); }
    }
}

/* Sets the stage's policy, and returns the predicted reduction. Unless `barrier_factor` is NULL, the barrier enforces
 * the bounds and the factor is stored there. A fixed state needs neither gains nor a cost to go. */
DC_MOTOR_INLINE float solve_stage(dc_motor_quadratic_t q, const dc_motor_mpc_stage_t *stage, const float *input, dc_motor_mpc_policy_t *policy,
                            dc_motor_mpc_factor_t *barrier_factor, bool is_state_fixed)
{
    const dc_motor_quadratic_row_t *const constant_q = (const dc_motor_quadratic_row_t *)q;
    dc_motor_mpc_factor_t factor = {.inverse_pivot = {0.0f}};
    float feedforward[DC_MOTOR_MPC_NU];
    float gradient[DC_MOTOR_MPC_NU];
    float step[DC_MOTOR_MPC_NU];
    float doubled_change = 0.0f;
    uint32_t active_mask = 0;
    if (barrier_factor) {
        factorise_hessian(constant_q, 0, &factor);
        FOR_EACH_INPUT(i) { gradient[i] = q[i][GRADIENT]; }
        solve_input_step(&factor, gradient, step);
        dc_motor_copy(feedforward, step, DC_MOTOR_MPC_NU);
        *barrier_factor = factor;
    } else {
        active_mask = solve_stage_qp(constant_q, stage, input, feedforward, gradient, &factor);
        FOR_EACH_INPUT(i) {
            step[i] = feedforward[i] - input[i];
            doubled_change = dc_motor_fma(step[i], q[i][GRADIENT] + gradient[i], doubled_change);
        }
    }
    FOR_EACH_INPUT(i) {
        policy->feedforward[i] = feedforward[i];
        policy->bound_excess[i] = 0.0f;
    }
    if (is_state_fixed) {
        FOR_EACH_INPUT(i) { policy->bound_excess[i] = is_active(active_mask, i) ? -gradient[i] : 0.0f; }
    } else {
        eliminate_inputs(q, &factor, step, policy);
        if (active_mask) {
            set_active_gains(constant_q, active_mask, gradient, policy);
        }
    }
    return -0.5f * doubled_change;
}

/* Moves the origin of the cost to go from the trajectory's state to the one that the dynamics reach. */
DC_MOTOR_INLINE void add_defect(dc_motor_quadratic_t q, const float *defect)
{
    float gradient[DC_MOTOR_MPC_NX];
    FOR_EACH_STATE(i) { gradient[i] = q[DC_MOTOR_MPC_NU + i][GRADIENT]; }
    DC_MOTOR_UNROLL(4)
    for (int j = 0; j < DC_MOTOR_MPC_NX; j++) {
        FOR_EACH_STATE(i) { gradient[i] = dc_motor_fma(q[DC_MOTOR_MPC_NU + j][DC_MOTOR_MPC_NU + i], defect[j], gradient[i]); }
    }
    FOR_EACH_STATE(i) { q[DC_MOTOR_MPC_NU + i][GRADIENT] = gradient[i]; }
}

/* With `has_barrier`, adds the barrier to q and returns where to store the stage's factor. Else returns NULL. */
DC_MOTOR_INLINE dc_motor_mpc_factor_t *add_barrier(dc_motor_mpc_solver_t *solver, const dc_motor_mpc_stage_t *stage, int k, const float *z,
                                       bool has_barrier, dc_motor_quadratic_t q)
{
#if DC_MOTOR_MPC_NC > 0
    if (has_barrier) {
        float multipliers[DC_MOTOR_MPC_ROW_COUNT];
        float weights[DC_MOTOR_MPC_ROW_COUNT];
        dc_motor_mpc_linearise_barrier(solver, stage, k, z, multipliers, weights);
        dc_motor_add_row_quadratics(stage, solver->output_model[k], multipliers, weights, q);
        return &solver->barrier[k].factor;
    }
#else
    (void)solver, (void)stage, (void)k, (void)z, (void)has_barrier, (void)q;
#endif
    return NULL;
}

/* Returns the squared norm of z, weighted by the diagonal of q. */
DC_MOTOR_INLINE float compute_weighted_norm(const dc_motor_quadratic_t q, const float *z)
{
    float norm = 0.0f;
    FOR_EACH_VARIABLE(i) { norm = dc_motor_fma(fabsf(q[i][i]) * z[i], z[i], norm); }
    return norm;
}

float dc_motor_mpc_sweep_riccati(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory,
                           const dc_motor_mpc_trajectory_t *defects, bool has_barrier)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    const dc_motor_mpc_stage_t terminal = get_stage(context, DC_MOTOR_MPC_HORIZON);
    float reduction = 0.0f;
    float norm = 0.0f;
    dc_motor_quadratic_t q;
    dc_motor_set_terminal_cost(trajectory->z[DC_MOTOR_MPC_HORIZON], &terminal, solver->output_model[DC_MOTOR_MPC_HORIZON], q);
    add_barrier(solver, &terminal, DC_MOTOR_MPC_HORIZON, trajectory->z[DC_MOTOR_MPC_HORIZON], has_barrier, q);
    /* The barrier is added to the upper triangle, and the states' block must be symmetric. */
    for (int i = DC_MOTOR_MPC_NU; DC_MOTOR_MPC_NC > 0 && has_barrier && i < DC_MOTOR_MPC_NZ; i++) {
        for (int j = DC_MOTOR_MPC_NU; j < i; j++) {
            q[i][j] = q[j][i];
        }
    }
    for (int k = DC_MOTOR_MPC_HORIZON - 1; k >= 0; k--) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        const bool is_state_fixed = k == 0;
        if (defects) {
            add_defect(q, defects->z[k + 1] + DC_MOTOR_MPC_NU);
        }
        if (is_state_fixed) {
            norm = compute_weighted_norm((const dc_motor_quadratic_row_t *)q, trajectory->z[0]);
            dc_motor_pull_back_inputs(&stage, solver->jacobian[k], q);
        } else {
            dc_motor_pull_back_quadratic(&stage, solver->jacobian[k], q);
        }
        dc_motor_add_stage_cost(trajectory->z[k], &stage, solver->output_model[k], q);
        dc_motor_mpc_factor_t *const barrier_factor = add_barrier(solver, &stage, k, trajectory->z[k], has_barrier, q);
        reduction += solve_stage(q, &stage, trajectory->z[k], &solver->policy[k], barrier_factor, is_state_fixed);
    }
    if (!has_barrier) {
        solver->rounding_cost = DC_MOTOR_MPC_HORIZON * FLT_EPSILON * FLT_EPSILON * norm;
    }
    return reduction;
}
