/* What the files of the acados back end share.
 *
 * lw_ocp_problem.h adds the problem's tables, and these kernels of a stage's variables z and its data:
 *   lw_compute_next_state
 *   lw_evaluate_stage     the cost without penalties, then the constraint values, at z + step and linearised at z
 *   lw_evaluate_terminal  the same for the last stage
 *   lw_evaluate_bounds    the rows' lower bounds, their upper bounds, and the initial guess of the inputs */
#ifndef LW_OCP_INTERNAL_H
#define LW_OCP_INTERNAL_H

#include <math.h>

#include "lw_ocp_stage.h"

typedef struct {
    double penalty;
    double unit;
    double margin; /* widens each side of an equality, since HPIPM loses precision if both sides are active */
    int first_stage;
    int last_stage;
} lw_constraint_t;

static inline bool is_enforced(const lw_constraint_t *constraint, int k)
{
    return k >= constraint->first_stage && k <= constraint->last_stage;
}

typedef enum { QP_SOLVED, QP_INEXACT, QP_FAILED } lw_qp_status_t;

/* Linearises at the iterate, and sets the step, the costates and the multipliers. `cost_scale` is the magnitude of the
 * cost, and `accuracy` the allowed error in it. */
lw_qp_status_t lw_ocp_solve_qp(lw_ocp_solver_t *solver, double cost_scale, double accuracy);

#endif
