/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* Connects the sensor monitor to the supervisor. Only a design with a supervisor has it. */
#ifndef DC_MOTOR_SENSOR_FAULTS_H
#define DC_MOTOR_SENSOR_FAULTS_H

#include "dc_motor_runtime.h"

void dc_motor_init_sensor_monitor(dc_motor_state_t *state);
void dc_motor_restart_sensor_monitor(dc_motor_state_t *state);

/* Has the supervisor reject each sensor that the monitor finds stuck or reversed. */
void dc_motor_detect_sensor_faults(dc_motor_state_t *state, const float *samples);

#endif
