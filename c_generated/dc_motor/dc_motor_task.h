/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* A task is one stage of a control step. Tasks exchange data only through dc_motor_signals_t. */
#ifndef DC_MOTOR_TASK_H
#define DC_MOTOR_TASK_H

#include <stddef.h>

#include "dc_motor_control.h"
#include "dc_motor_loop.h"

/* inputs[j] was computed j + 1 steps ago, so this entry acts on the plant as the current step begins. */
#define DC_MOTOR_DELAYED_INPUT(control) ((control)->inputs[DC_MOTOR_DELAY_STEPS])

typedef struct {
    const float *measurements;
    /* From the estimator task. `state` is the model's state or, if the design needs none, the signals that the law
     * observes. It is NULL if unknown. `state_status` is DC_MOTOR_SOLVED unless it is stale or has diverged. */
    const float *state;
    dc_motor_status_t state_status;
    /* From the controller task. */
    float *inputs;
    dc_motor_status_t status;
} dc_motor_signals_t;

typedef struct {
    uint32_t rate_divisor; /* the task runs in the ticks that are multiples of it */
    void (*compute_feedback)(dc_motor_control_t *control, dc_motor_signals_t *signals);
    /* The work for the next step that needs no measurement. It runs after every task's compute_feedback. */
    void (*prepare_step)(dc_motor_control_t *control, const dc_motor_signals_t *signals);
} dc_motor_task_t;

/* Sets the model's previewed parameters to their values `steps_ahead` steps on. They are the last references. */
static inline void dc_motor_load_preview(dc_motor_control_t *control, int steps_ahead)
{
    const float *const values = control->reference + (steps_ahead + 1) * DC_MOTOR_NR - DC_MOTOR_PREVIEWED;
    for (int i = 0; i < DC_MOTOR_PREVIEWED; i++) {
        control->settings[dc_motor_previewed_slots[i]] = values[i];
    }
}

#endif
