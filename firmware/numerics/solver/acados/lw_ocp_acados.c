/* All calls of acados. Its capsule is only a workspace, so a pool of them serves every lw_ocp_solver_t. */
#include <stdatomic.h>
#include <stddef.h>

#include "lw_ocp_problem.h"

/* The releases differ here. 0.2.2 does not define ACADOS_INFTY. */
#ifdef ACADOS_INFTY
#define SET_BOUND(s, ...) ocp_nlp_constraints_model_set(s->nlp_config, s->nlp_dims, s->nlp_in, s->nlp_out, __VA_ARGS__)
#define SET_GUESS(s, ...) ocp_nlp_out_set(s->nlp_config, s->nlp_dims, s->nlp_out, s->nlp_in, __VA_ARGS__)
#define GET_STATISTIC(s, ...) ocp_nlp_get(s->nlp_solver, __VA_ARGS__)
#else
#define SET_BOUND(s, ...) ocp_nlp_constraints_model_set(s->nlp_config, s->nlp_dims, s->nlp_in, __VA_ARGS__)
#define SET_GUESS(s, ...) ocp_nlp_out_set(s->nlp_config, s->nlp_dims, s->nlp_out, __VA_ARGS__)
#define GET_STATISTIC(s, ...) ocp_nlp_get(s->nlp_config, s->nlp_solver, __VA_ARGS__)
#endif
#define GET_SOLUTION(s, ...) ocp_nlp_out_get(s->nlp_config, s->nlp_dims, s->nlp_out, __VA_ARGS__)

#define POOL_SIZE 16           /* this many threads can solve at once without allocating */
#define QP_ITERATION_RATIO 7.0 /* of max_qp_iterations, since HPIPM has no warm start */
#define MAX_BOUND_DISTANCE 1e3 /* from the iterate, in typical steps */
#define ROUNDING 1e-14         /* HPIPM's precision, relative to its largest terms */
#define INITIAL_SLACK 10.0     /* HPIPM stalls unless it starts well inside the soft constraints */

typedef lw_ocp_nlp_solver_capsule capsule_t;
typedef int (*qp_function_t)(void *, ocp_qp_xcond_solver_dims *, ocp_qp_in *, ocp_qp_out *, void *, void *, void *);

static capsule_t *_Atomic pool[POOL_SIZE];
static _Atomic qp_function_t original_qp_function;

/* acados prints to standard output when a QP fails, but not when one reaches its iteration limit. */
static int solve_qp_without_printing(void *config, ocp_qp_xcond_solver_dims *dims, ocp_qp_in *in, ocp_qp_out *out,
                                     void *options, void *memory, void *work)
{
    const int status = atomic_load(&original_qp_function)(config, dims, in, out, options, memory, work);
    return status == ACADOS_SUCCESS ? ACADOS_SUCCESS : ACADOS_MAXITER;
}

static capsule_t *acquire_capsule(void)
{
    for (int i = 0; i < POOL_SIZE; i++) {
        capsule_t *const capsule = atomic_exchange(&pool[i], NULL);
        if (capsule) {
            return capsule;
        }
    }
    capsule_t *const capsule = lw_ocp_nlp_acados_create_capsule();
    if (capsule) {
        lw_ocp_nlp_acados_create(capsule);
        atomic_store(&original_qp_function, capsule->nlp_config->qp_solver->evaluate);
        capsule->nlp_config->qp_solver->evaluate = solve_qp_without_printing;
    }
    return capsule;
}

static void destroy_capsule(capsule_t *capsule)
{
    if (capsule) {
        lw_ocp_nlp_acados_free(capsule);
        lw_ocp_nlp_acados_free_capsule(capsule);
    }
}

static void release_capsule(capsule_t *capsule)
{
    for (int i = 0; i < POOL_SIZE && capsule; i++) {
        capsule = atomic_exchange(&pool[i], capsule);
    }
    destroy_capsule(capsule);
}

__attribute__((destructor)) static void destroy_pool(void)
{
    for (int i = 0; i < POOL_SIZE; i++) {
        destroy_capsule(atomic_exchange(&pool[i], NULL));
    }
}

/* A distant or open bound is moved to `max_distance` from the iterate, where it causes no loss of precision. */
static void set_bounds(capsule_t *capsule, const lw_ocp_solver_t *solver, int k, double max_distance)
{
    const lw_ocp_iterate_t *const iterate = &solver->iterate;
    double low[LW_OCP_ROW_COUNT];
    double high[LW_OCP_ROW_COUNT];
    if (LW_OCP_BOUNDED_COUNT > 0 && k < LW_OCP_HORIZON) {
        for (int b = 0; b < LW_OCP_BOUNDED_COUNT; b++) {
            const int i = lw_bounded_inputs[b];
            low[b] = fmax(solver->low[k][i], iterate->z[k][i] - max_distance);
            high[b] = fmin(solver->high[k][i], iterate->z[k][i] + max_distance);
        }
        SET_BOUND(capsule, k, "lbu", low);
        SET_BOUND(capsule, k, "ubu", high);
    }
    if (LW_OCP_NC > 0) {
        double lower_slack[LW_AT_LEAST_ONE(LW_OCP_NC)];
        double upper_slack[LW_AT_LEAST_ONE(LW_OCP_NC)];
        for (int c = 0; c < LW_OCP_NC; c++) {
            const bool has_bounds = is_enforced(&lw_constraints[c], k);
            const double value = iterate->constraints[k][c];
            low[c] = fmax(has_bounds ? solver->low[k][LW_OCP_NU + c] : -HUGE_VAL, value - max_distance);
            high[c] = fmin(has_bounds ? solver->high[k][LW_OCP_NU + c] : HUGE_VAL, value + max_distance);
            lower_slack[c] = fmax(low[c] - value, 0.0) + INITIAL_SLACK;
            upper_slack[c] = fmax(value - high[c], 0.0) + INITIAL_SLACK;
        }
        SET_BOUND(capsule, k, "lh", low);
        SET_BOUND(capsule, k, "uh", high);
        SET_GUESS(capsule, k, "sl", lower_slack);
        SET_GUESS(capsule, k, "su", upper_slack);
    }
}

static void set_problem(capsule_t *capsule, lw_ocp_solver_t *solver, double max_bound_distance)
{
    SET_BOUND(capsule, 0, "lbx", solver->iterate.z[0] + LW_OCP_NU);
    SET_BOUND(capsule, 0, "ubx", solver->iterate.z[0] + LW_OCP_NU);
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        lw_ocp_nlp_acados_update_params(capsule, k, solver->stage_data[k], LW_OCP_DATA_COUNT);
        set_bounds(capsule, solver, k, max_bound_distance);
        SET_GUESS(capsule, k, "x", solver->iterate.z[k] + LW_OCP_NU);
        SET_GUESS(capsule, k, "u", solver->iterate.z[k]);
    }
}

static void set_option(capsule_t *capsule, const char *name, double value)
{
    ocp_nlp_solver_opts_set(capsule->nlp_config, capsule->nlp_opts, name, &value);
}

/* HPIPM stalls if its initial multipliers are far below the penalties. */
static double compute_initial_mu(double cost_scale)
{
    double mu = cost_scale / LW_OCP_HORIZON;
    for (int c = 0; c < LW_OCP_NC; c++) {
        mu = fmax(mu, 0.1 * lw_constraints[c].penalty);
    }
    return mu;
}

/* Reads the step and the costates. Returns whether they are finite. */
static bool read_step(capsule_t *capsule, lw_ocp_solver_t *solver)
{
    double sum = 0.0;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        double z[LW_OCP_NZ] = {0.0};
        GET_SOLUTION(capsule, k, "u", z);
        GET_SOLUTION(capsule, k, "x", z + LW_OCP_NU);
        for (int i = 0; i < LW_OCP_NZ; i++) {
            const bool is_fixed = i < LW_OCP_NU ? k == LW_OCP_HORIZON : k == 0;
            solver->step[k][i] = is_fixed ? 0.0 : z[i] - solver->iterate.z[k][i];
            sum += solver->step[k][i];
        }
        if (k < LW_OCP_HORIZON) {
            GET_SOLUTION(capsule, k, "pi", solver->costates[k]);
            for (int i = 0; i < LW_OCP_NX; i++) {
                sum += solver->costates[k][i];
            }
        }
    }
    return isfinite(sum);
}

/* acados lists the lower bounds of (inputs, fixed states, constraints), then their upper bounds, then the slacks'. */
static void read_multipliers(capsule_t *capsule, int k, float *multipliers)
{
    const int input_count = k < LW_OCP_HORIZON ? LW_OCP_BOUNDED_COUNT : 0;
    const int box_count = input_count + (k == 0 ? LW_OCP_NX : 0);
    double lower[2 * (LW_OCP_NZ + 2 * LW_OCP_NC)];
    const double *const upper = lower + box_count + LW_OCP_NC;
    GET_SOLUTION(capsule, k, "lam", lower);
    for (int i = 0; i < LW_OCP_NU; i++) {
        multipliers[i] = 0.0f;
    }
    for (int b = 0; b < input_count; b++) {
        const int i = lw_bounded_inputs[b];
        multipliers[i] = (float)((upper[b] - lower[b]) * LW_OCP_COST_UNIT / lw_units[i]);
    }
    for (int c = 0; c < LW_OCP_NC; c++) {
        const double scaled = upper[box_count + c] - lower[box_count + c];
        multipliers[LW_OCP_NU + c] = (float)(scaled * LW_OCP_COST_UNIT / lw_constraints[c].unit);
    }
}

lw_qp_status_t lw_ocp_solve_qp(lw_ocp_solver_t *solver, double cost_scale, double accuracy)
{
    capsule_t *const capsule = acquire_capsule();
    if (!capsule) {
        return QP_FAILED;
    }
    const double typical_step = sqrt(cost_scale);
    const double mu = compute_initial_mu(cost_scale);
    const double rounding = ROUNDING * (1.0 + mu);
    const double residual = fmax(0.01 * accuracy / typical_step, 1e3 * ROUNDING * typical_step + 1e2 * rounding);
    const int pair_count = 2 * LW_OCP_HORIZON * LW_AT_LEAST_ONE(LW_OCP_BOUNDED_COUNT + 2 * LW_OCP_NC);
    set_problem(capsule, solver, MAX_BOUND_DISTANCE * typical_step);
    set_option(capsule, "qp_mu0", mu);
    set_option(capsule, "qp_tol_comp", fmax(accuracy / pair_count, rounding));
    set_option(capsule, "qp_tol_stat", residual);
    set_option(capsule, "qp_tol_eq", residual);
    set_option(capsule, "qp_tol_ineq", residual);
    int qp_iterations = (int)fmin(LW_OCP_MAX_QP_ITERATIONS, QP_ITERATION_RATIO * solver->options.max_qp_iterations);
    ocp_nlp_solver_opts_set(capsule->nlp_config, capsule->nlp_opts, "qp_iter_max", &qp_iterations);

    int qp_status = ACADOS_MAXITER;
    if (lw_ocp_nlp_acados_solve(capsule) != ACADOS_SUCCESS || !read_step(capsule, solver)) {
        destroy_capsule(capsule); /* a NaN would stay in its memory */
        return QP_FAILED;
    }
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        read_multipliers(capsule, k, solver->multipliers.rows[k]);
    }
    GET_STATISTIC(capsule, "qp_status", &qp_status);
    GET_STATISTIC(capsule, "qp_iter", &qp_iterations);
    solver->iterations += (uint32_t)qp_iterations;
    release_capsule(capsule);
    return qp_status == ACADOS_SUCCESS ? QP_SOLVED : QP_INEXACT;
}
