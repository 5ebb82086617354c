/* The data of one stage, as the generated kernels read them. */
#ifndef LW_OCP_STAGE_H
#define LW_OCP_STAGE_H

#include "lw_math.h"
#include "lw_ocp_constants.h"
#include "lw_ocp_interface.h"

typedef struct {
    const float *reference;
    const float *settings;  /* those that all stages share */
    const float *staged;    /* the settings that differ by stage */
    const float *constants; /* the constants that differ by stage */
} lw_ocp_stage_t;

LW_INLINE lw_ocp_stage_t lw_ocp_get_stage(const float *reference, const float *settings, int k)
{
    return (lw_ocp_stage_t){
        .reference = reference + k * LW_OCP_NR,
        .settings = settings,
        .staged = settings + LW_OCP_SHARED_COUNT + k * LW_OCP_STAGED_COUNT,
        .constants = lw_ocp_stage_constants[LW_OCP_CONSTANT_COUNT > 0 ? k : 0],
    };
}

#endif
