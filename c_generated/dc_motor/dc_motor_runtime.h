/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The phases of dc_motor_run_step, for a port that measures or injects faults between them:
 *
 *     dc_motor_begin_step(state, &step);
 *     while (dc_motor_select_controller(state, &step)) {
 *         dc_motor_compute_feedback(state, &step);
 *         dc_motor_apply_feedback(state, &step);
 *     }
 *     dc_motor_end_step(state, &step);
 *
 * The loop runs twice in the step in which a fallback takes over. */
#ifndef DC_MOTOR_RUNTIME_H
#define DC_MOTOR_RUNTIME_H

#include "dc_motor_controller.h"

/* The caller sets the first three members, and zeroes the others. */
typedef struct {
    float *samples; /* the measurements, then any that only the supervisor reads; invalid ones become NaN */
    int sample_count;
    bool has_new_samples;
    bool has_estimate;  /* the main controller ran */
    uint8_t controller; /* the one that ran last: DC_MOTOR_MODE_ARMED, DC_MOTOR_MODE_FALLBACK, or 0 for none */
    dc_motor_status_t status;
    float inputs[DC_MOTOR_INPUTS];
} dc_motor_step_t;

/* The one struct through which the runtime uses a design. dc_motor_supervision.h defines it as a constant, so the compiler
 * calls its functions directly and drops the code of absent ones. Array lengths are the constants of dc_motor_sizes.h. */
typedef struct {
    const dc_motor_supervisor_config_t *supervisor;
    uint32_t deadline_us; /* the period, rounded up */
    bool is_supervised;   /* faults are detected and latched */
    bool estimates_in_fallback;

    /* From dc_motor_sensor_faults.c, and NULL without a supervisor. */
    void (*init_monitor)(dc_motor_state_t *state);
    void (*restart_monitor)(dc_motor_state_t *state);
    void (*monitor_sensors)(dc_motor_state_t *state, const float *samples);

    /* From dc_motor_fallback.c, and NULL without a fallback. */
    void (*prepare_fallback)(dc_motor_state_t *state);
    void (*run_fallback)(dc_motor_state_t *state, dc_motor_step_t *step);
    void (*note_fallback_applied)(dc_motor_state_t *state);
    uint32_t (*get_fallback_iterations)(const dc_motor_state_t *state);
} dc_motor_runtime_config_t;

void dc_motor_begin_step(dc_motor_state_t *state, dc_motor_step_t *step);

/* Returns whether a controller is active that has not run in this step. */
bool dc_motor_select_controller(dc_motor_state_t *state, dc_motor_step_t *step);
void dc_motor_compute_feedback(dc_motor_state_t *state, dc_motor_step_t *step);
void dc_motor_apply_feedback(dc_motor_state_t *state, dc_motor_step_t *step);
void dc_motor_end_step(dc_motor_state_t *state, const dc_motor_step_t *step);

#endif
