/* A brushed motor with an encoder and a current sensor, as the plant functions of a port (see lw_port.h).
 * It converts between the board's lw_motor_* pins and the design's signals. Only a standalone image has it. */
#ifndef LW_MOTOR_DRIVER_H
#define LW_MOTOR_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

void lw_start_motor_sensors(void);
void lw_read_motor_sensors(uint32_t period_count, float *samples, float *origins);
void lw_write_motor_bridge(bool is_enabled, const float *inputs);

#endif
