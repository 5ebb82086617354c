/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The data of one stage, as the generated kernels read them. */
#ifndef DC_MOTOR_MPC_STAGE_H
#define DC_MOTOR_MPC_STAGE_H

#include "dc_motor_math.h"
#include "dc_motor_mpc_constants.h"
#include "dc_motor_mpc_interface.h"

typedef struct {
    const float *reference;
    const float *settings;  /* those that all stages share */
    const float *staged;    /* the settings that differ by stage */
    const float *constants; /* the constants that differ by stage */
} dc_motor_mpc_stage_t;

DC_MOTOR_INLINE dc_motor_mpc_stage_t dc_motor_mpc_get_stage(const float *reference, const float *settings, int k)
{
    return (dc_motor_mpc_stage_t){
        .reference = reference + k * DC_MOTOR_MPC_NR,
        .settings = settings,
        .staged = settings + DC_MOTOR_MPC_SHARED_COUNT + k * DC_MOTOR_MPC_STAGED_COUNT,
        .constants = dc_motor_mpc_stage_constants[DC_MOTOR_MPC_CONSTANT_COUNT > 0 ? k : 0],
    };
}

#endif
