/* The backward Riccati recursion. At each stage the cost to go is a quadratic q in the inputs and states. A small
 * bound-constrained QP determines the inputs, and eliminating them leaves the quadratic in the states alone. */
#include "lw_ocp_problem.h"

#define GRADIENT LW_OCP_NZ /* the column of a quadratic */
#define TILE_WIDTH (LW_OCP_NU <= 4 ? 4 : 2)
#define FOR_EACH_BELOW(j, i) LW_UNROLL(6) for (int j = 0; j < i; j++)
#define FOR_EACH_TILE_COLUMN(c, first) LW_UNROLL(4) for (int c = 0; c < TILE_WIDTH; c++) if (first + c < LW_OCP_NX)

LW_INLINE bool is_active(uint32_t active_mask, int input_index) { return active_mask >> input_index & 1u; }

LW_INLINE void factorise_hessian(const lw_quadratic_t q, uint32_t active_mask, lw_ocp_factor_t *factor)
{
    FOR_EACH_INPUT(i) {
        float scaled[LW_OCP_NU];
        float pivot = q[i][i];
        FOR_EACH_BELOW(j, i) {
            scaled[j] = q[j][i];
            FOR_EACH_BELOW(m, j) { scaled[j] = lw_fma(-scaled[m], factor->lower[j][m], scaled[j]); }
            factor->lower[i][j] = scaled[j] * factor->inverse_pivot[j];
            pivot = lw_fma(-scaled[j], factor->lower[i][j], pivot);
        }
        const bool is_free = !is_active(active_mask, i) && q[i][i] > FLT_MIN / MIN_PIVOT;
        factor->inverse_pivot[i] = is_free ? 1.0f / lw_max(pivot, MIN_PIVOT * q[i][i]) : 0.0f;
    }
}

/* Replaces `vector` by inverse(L) vector, and sets `scaled` to -inverse(D) times that. */
LW_INLINE void solve_lower(const lw_ocp_factor_t *factor, float *vector, float *scaled)
{
    FOR_EACH_INPUT(i) {
        FOR_EACH_BELOW(j, i) { vector[i] = lw_fma(-factor->lower[i][j], vector[j], vector[i]); }
        scaled[i] = -(vector[i] * factor->inverse_pivot[i]);
    }
}

/* Replaces `vector` by inverse(L') vector. */
LW_INLINE void solve_upper(const lw_ocp_factor_t *factor, float *vector)
{
    FOR_EACH_INPUT(reverse_index) {
        const int i = LW_OCP_NU - 1 - reverse_index;
        FOR_EACH_BELOW(j, i) { vector[j] = lw_fma(-factor->lower[i][j], vector[i], vector[j]); }
    }
}

LW_INLINE void solve_input_step(const lw_ocp_factor_t *factor, const float *gradient, float *step)
{
    float vector[LW_OCP_NU];
    lw_copy(vector, gradient, LW_OCP_NU);
    solve_lower(factor, vector, step);
    solve_upper(factor, step);
}

void lw_ocp_solve_input_step(const lw_ocp_factor_t *factor, const float *gradient, float *step)
{
    solve_input_step(factor, gradient, step);
}

LW_INLINE float get_input_hessian(const lw_quadratic_t q, int i, int j) { return i < j ? q[i][j] : q[j][i]; }

/* Minimises q over the inputs by a primal active-set method that starts at `input`. Sets the `optimum`, the `gradient`
 * there and the `factor`, and returns the active set as a bit mask. */
LW_INLINE uint32_t solve_stage_qp(const lw_quadratic_t q, const lw_ocp_stage_t *stage, const float *input,
                                  float *optimum, float *gradient, lw_ocp_factor_t *factor)
{
    uint32_t active_mask = 0;
    float low[LW_OCP_NU];
    float high[LW_OCP_NU];
    lw_get_input_bounds(stage, low, high);
    if (LW_OCP_NU == 1) {
        /* Clipping is exact for one input. */
        factorise_hessian(q, 0, factor);
        const float unconstrained = lw_fma(-q[0][GRADIENT], factor->inverse_pivot[0], input[0]);
        active_mask = unconstrained < low[0] || unconstrained > high[0];
        optimum[0] = active_mask ? lw_clamp(unconstrained, low[0], high[0]) : unconstrained;
        gradient[0] = active_mask ? lw_fma(q[0][0], optimum[0] - input[0], q[0][GRADIENT]) : 0.0f;
        factor->inverse_pivot[0] = active_mask ? 0.0f : factor->inverse_pivot[0];
        return active_mask;
    }
    FOR_EACH_INPUT(i) {
        optimum[i] = input[i];
        gradient[i] = q[i][GRADIENT];
        active_mask |= (uint32_t)(gradient[i] > 0.0f ? optimum[i] <= low[i] : optimum[i] >= high[i]) << i;
    }
    for (int iteration = 0;; iteration++) {
        float step[LW_OCP_NU];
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
            FOR_EACH_INPUT(j) { gradient[i] = lw_fma(get_input_hessian(q, i, j), step[j], gradient[i]); }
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
        if (changed_index < 0 || iteration == 3 * LW_OCP_NU) {
            return active_mask;
        }
        active_mask ^= 1u << changed_index;
    }
}

/* Gives each active input the gain that it would have if it alone were released, so that the forward sweep can
 * detect when to release it. */
static void set_active_gains(const lw_quadratic_t q, uint32_t active_mask, const float *gradient,
                             lw_ocp_policy_t *policy)
{
    for (int i = 0; i < LW_OCP_NU; i++) {
        if (is_active(active_mask, i) && q[i][i] > FLT_MIN) {
            const float scale = -1.0f / q[i][i];
            float sums[LW_OCP_NX];
            FOR_EACH_STATE(j) { sums[j] = q[i][LW_OCP_NU + j]; }
            for (int m = 0; m < LW_OCP_NU; m++) {
                if (!is_active(active_mask, m)) {
                    const float coupling = get_input_hessian(q, i, m);
                    FOR_EACH_STATE(j) { sums[j] = lw_fma(coupling, policy->gain[m][j], sums[j]); }
                }
            }
            FOR_EACH_STATE(j) { policy->gain[i][j] = scale * sums[j]; }
            policy->bound_excess[i] = scale * gradient[i];
        }
    }
}

/* Updates row m of the Schur complement, in the columns from first + skip_count to the end of the tile. */
LW_INLINE void update_schur_row(lw_quadratic_t q, const float *reduced, int m, int first, int skip_count,
                                const float scaled[][LW_OCP_NU])
{
    float row[LW_OCP_NU];
    float sums[TILE_WIDTH] = {0.0f};
    FOR_EACH_INPUT(i) { row[i] = reduced[i]; }
    FOR_EACH_TILE_COLUMN(c, first) { sums[c] = c >= skip_count ? q[LW_OCP_NU + m][LW_OCP_NU + first + c] : 0.0f; }
    FOR_EACH_INPUT(i) {
        FOR_EACH_TILE_COLUMN(c, first) { sums[c] = lw_fma(-row[i], scaled[c][i], sums[c]); }
    }
    FOR_EACH_TILE_COLUMN(c, first) {
        if (c >= skip_count) {
            q[LW_OCP_NU + first + c][LW_OCP_NU + m] = sums[c];
            q[LW_OCP_NU + m][LW_OCP_NU + first + c] = sums[c];
        }
    }
}

/* Sets the stage's gains, and leaves the cost to go after `input_step` in the states' block of q. */
LW_INLINE void eliminate_inputs(lw_quadratic_t q, const lw_ocp_factor_t *factor, const float *input_step,
                                lw_ocp_policy_t *policy)
{
    float reduced[LW_OCP_NX][LW_OCP_NU];
    LW_UNROLL(4)
    for (int j = 0; j < LW_OCP_NX; j++) {
        float column[LW_OCP_NU];
        float gain[LW_OCP_NU];
        float gradient = q[LW_OCP_NU + j][GRADIENT];
        FOR_EACH_INPUT(i) {
            column[i] = q[i][LW_OCP_NU + j];
            gradient = lw_fma(column[i], input_step[i], gradient);
        }
        q[LW_OCP_NU + j][GRADIENT] = gradient;
        solve_lower(factor, column, gain);
        FOR_EACH_INPUT(i) { reduced[j][i] = column[i]; }
        solve_upper(factor, gain);
        FOR_EACH_INPUT(i) { policy->gain[i][j] = gain[i]; }
    }
    /* A tile of columns stays in registers while the rows above it are updated. */
    LW_UNROLL(8)
    for (int first = 0; first < LW_OCP_NX; first += TILE_WIDTH) {
        float scaled[TILE_WIDTH][LW_OCP_NU] = {{0.0f}};
        const float(*const tile)[LW_OCP_NU] = (const float(*)[LW_OCP_NU])scaled;
        if (LW_OCP_NX > TILE_WIDTH) {
            LW_COMPILER_BARRIER(reduced);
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
LW_INLINE float solve_stage(lw_quadratic_t q, const lw_ocp_stage_t *stage, const float *input, lw_ocp_policy_t *policy,
                            lw_ocp_factor_t *barrier_factor, bool is_state_fixed)
{
    const lw_quadratic_row_t *const constant_q = (const lw_quadratic_row_t *)q;
    lw_ocp_factor_t factor = {.inverse_pivot = {0.0f}};
    float feedforward[LW_OCP_NU];
    float gradient[LW_OCP_NU];
    float step[LW_OCP_NU];
    float doubled_change = 0.0f;
    uint32_t active_mask = 0;
    if (barrier_factor) {
        factorise_hessian(constant_q, 0, &factor);
        FOR_EACH_INPUT(i) { gradient[i] = q[i][GRADIENT]; }
        solve_input_step(&factor, gradient, step);
        lw_copy(feedforward, step, LW_OCP_NU);
        *barrier_factor = factor;
    } else {
        active_mask = solve_stage_qp(constant_q, stage, input, feedforward, gradient, &factor);
        FOR_EACH_INPUT(i) {
            step[i] = feedforward[i] - input[i];
            doubled_change = lw_fma(step[i], q[i][GRADIENT] + gradient[i], doubled_change);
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
LW_INLINE void add_defect(lw_quadratic_t q, const float *defect)
{
    float gradient[LW_OCP_NX];
    FOR_EACH_STATE(i) { gradient[i] = q[LW_OCP_NU + i][GRADIENT]; }
    LW_UNROLL(4)
    for (int j = 0; j < LW_OCP_NX; j++) {
        FOR_EACH_STATE(i) { gradient[i] = lw_fma(q[LW_OCP_NU + j][LW_OCP_NU + i], defect[j], gradient[i]); }
    }
    FOR_EACH_STATE(i) { q[LW_OCP_NU + i][GRADIENT] = gradient[i]; }
}

/* With `has_barrier`, adds the barrier to q and returns where to store the stage's factor. Else returns NULL. */
LW_INLINE lw_ocp_factor_t *add_barrier(lw_ocp_solver_t *solver, const lw_ocp_stage_t *stage, int k, const float *z,
                                       bool has_barrier, lw_quadratic_t q)
{
#if LW_OCP_NC > 0
    if (has_barrier) {
        float multipliers[LW_OCP_ROW_COUNT];
        float weights[LW_OCP_ROW_COUNT];
        lw_ocp_linearise_barrier(solver, stage, k, z, multipliers, weights);
        lw_add_row_quadratics(stage, solver->output_model[k], multipliers, weights, q);
        return &solver->barrier[k].factor;
    }
#else
    (void)solver, (void)stage, (void)k, (void)z, (void)has_barrier, (void)q;
#endif
    return NULL;
}

/* Returns the squared norm of z, weighted by the diagonal of q. */
LW_INLINE float compute_weighted_norm(const lw_quadratic_t q, const float *z)
{
    float norm = 0.0f;
    FOR_EACH_VARIABLE(i) { norm = lw_fma(fabsf(q[i][i]) * z[i], z[i], norm); }
    return norm;
}

float lw_ocp_sweep_riccati(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory,
                           const lw_ocp_trajectory_t *defects, bool has_barrier)
{
    lw_ocp_solver_t *const solver = context->solver;
    const lw_ocp_stage_t terminal = get_stage(context, LW_OCP_HORIZON);
    float reduction = 0.0f;
    float norm = 0.0f;
    lw_quadratic_t q;
    lw_set_terminal_cost(trajectory->z[LW_OCP_HORIZON], &terminal, solver->output_model[LW_OCP_HORIZON], q);
    add_barrier(solver, &terminal, LW_OCP_HORIZON, trajectory->z[LW_OCP_HORIZON], has_barrier, q);
    /* The barrier is added to the upper triangle, and the states' block must be symmetric. */
    for (int i = LW_OCP_NU; LW_OCP_NC > 0 && has_barrier && i < LW_OCP_NZ; i++) {
        for (int j = LW_OCP_NU; j < i; j++) {
            q[i][j] = q[j][i];
        }
    }
    for (int k = LW_OCP_HORIZON - 1; k >= 0; k--) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        const bool is_state_fixed = k == 0;
        if (defects) {
            add_defect(q, defects->z[k + 1] + LW_OCP_NU);
        }
        if (is_state_fixed) {
            norm = compute_weighted_norm((const lw_quadratic_row_t *)q, trajectory->z[0]);
            lw_pull_back_inputs(&stage, solver->jacobian[k], q);
        } else {
            lw_pull_back_quadratic(&stage, solver->jacobian[k], q);
        }
        lw_add_stage_cost(trajectory->z[k], &stage, solver->output_model[k], q);
        lw_ocp_factor_t *const barrier_factor = add_barrier(solver, &stage, k, trajectory->z[k], has_barrier, q);
        reduction += solve_stage(q, &stage, trajectory->z[k], &solver->policy[k], barrier_factor, is_state_fixed);
    }
    if (!has_barrier) {
        solver->rounding_cost = LW_OCP_HORIZON * FLT_EPSILON * FLT_EPSILON * norm;
    }
    return reduction;
}
