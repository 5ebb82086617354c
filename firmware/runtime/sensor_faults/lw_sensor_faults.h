/* Connects the sensor monitor to the supervisor. Only a design with a supervisor has it. */
#ifndef LW_SENSOR_FAULTS_H
#define LW_SENSOR_FAULTS_H

#include "lw_runtime.h"

void lw_init_sensor_monitor(lw_state_t *state);
void lw_restart_sensor_monitor(lw_state_t *state);

/* Has the supervisor reject each sensor that the monitor finds stuck or reversed. */
void lw_detect_sensor_faults(lw_state_t *state, const float *samples);

#endif
