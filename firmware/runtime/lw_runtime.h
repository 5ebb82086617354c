/* The phases of lw_run_step, for a port that measures or injects faults between them:
 *
 *     lw_begin_step(state, &step);
 *     while (lw_select_controller(state, &step)) {
 *         lw_compute_feedback(state, &step);
 *         lw_apply_feedback(state, &step);
 *     }
 *     lw_end_step(state, &step);
 *
 * The loop runs twice in the step in which a fallback takes over. */
#ifndef LW_RUNTIME_H
#define LW_RUNTIME_H

#include "lw_controller.h"

/* The caller sets the first three members, and zeroes the others. */
typedef struct {
    float *samples; /* the measurements, then any that only the supervisor reads; invalid ones become NaN */
    int sample_count;
    bool has_new_samples;
    bool has_estimate;  /* the main controller ran */
    uint8_t controller; /* the one that ran last: LW_MODE_ARMED, LW_MODE_FALLBACK, or 0 for none */
    lw_status_t status;
    float inputs[LW_INPUTS];
} lw_step_t;

/* The one struct through which the runtime uses a design. lw_supervision.h defines it as a constant, so the compiler
 * calls its functions directly and drops the code of absent ones. Array lengths are the constants of lw_sizes.h. */
typedef struct {
    const lw_supervisor_config_t *supervisor;
    uint32_t deadline_us; /* the period, rounded up */
    bool is_supervised;   /* faults are detected and latched */
    bool estimates_in_fallback;

    /* From lw_sensor_faults.c, and NULL without a supervisor. */
    void (*init_monitor)(lw_state_t *state);
    void (*restart_monitor)(lw_state_t *state);
    void (*monitor_sensors)(lw_state_t *state, const float *samples);

    /* From lw_fallback.c, and NULL without a fallback. */
    void (*prepare_fallback)(lw_state_t *state);
    void (*run_fallback)(lw_state_t *state, lw_step_t *step);
    void (*note_fallback_applied)(lw_state_t *state);
    uint32_t (*get_fallback_iterations)(const lw_state_t *state);
} lw_runtime_config_t;

void lw_begin_step(lw_state_t *state, lw_step_t *step);

/* Returns whether a controller is active that has not run in this step. */
bool lw_select_controller(lw_state_t *state, lw_step_t *step);
void lw_compute_feedback(lw_state_t *state, lw_step_t *step);
void lw_apply_feedback(lw_state_t *state, lw_step_t *step);
void lw_end_step(lw_state_t *state, const lw_step_t *step);

#endif
