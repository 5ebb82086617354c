/* The state of the acados solver. All that persists between steps is in lw_ocp_solver_t, which may be copied. */
#ifndef LW_OCP_STATE_H
#define LW_OCP_STATE_H

#include "lw_ocp_types.h"

/* In the solver's scaled units. The last stage's input has no effect. */
typedef struct {
    double z[LW_OCP_HORIZON + 1][LW_OCP_NZ];
    double constraints[LW_OCP_HORIZON + 1][LW_AT_LEAST_ONE(LW_OCP_NC)];
    double defects[LW_OCP_HORIZON][LW_OCP_NX]; /* the model's next state less the iterate's */
    double cost;
} lw_ocp_iterate_t;

typedef struct {
    lw_ocp_iterate_t iterate;
    lw_ocp_iterate_t trial;
    double step[LW_OCP_HORIZON + 1][LW_OCP_NZ]; /* the solution of the last QP */
    double costates[LW_OCP_HORIZON][LW_OCP_NX];
    lw_ocp_multipliers_t multipliers;           /* in the problem's own units */
    double stage_data[LW_OCP_HORIZON + 1][LW_OCP_DATA_COUNT]; /* the references, the settings and the constants */
    double low[LW_OCP_HORIZON + 1][LW_OCP_ROW_COUNT];
    double high[LW_OCP_HORIZON + 1][LW_OCP_ROW_COUNT];
    lw_ocp_options_t options;
    uint32_t sqp_iterations; /* in the last step */
    uint32_t iterations;     /* of HPIPM, in the last step */
    bool has_warm_start;
    bool is_shifted;
} lw_ocp_solver_t;

#endif
