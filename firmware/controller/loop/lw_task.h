/* A task is one stage of a control step. Tasks exchange data only through lw_signals_t. */
#ifndef LW_TASK_H
#define LW_TASK_H

#include <stddef.h>

#include "lw_control.h"
#include "lw_loop.h"

/* inputs[j] was computed j + 1 steps ago, so this entry acts on the plant as the current step begins. */
#define LW_DELAYED_INPUT(control) ((control)->inputs[LW_DELAY_STEPS])

typedef struct {
    const float *measurements;
    /* From the estimator task. `state` is the model's state or, if the design needs none, the signals that the law
     * observes. It is NULL if unknown. `state_status` is LW_SOLVED unless it is stale or has diverged. */
    const float *state;
    lw_status_t state_status;
    /* From the controller task. */
    float *inputs;
    lw_status_t status;
} lw_signals_t;

typedef struct {
    uint32_t rate_divisor; /* the task runs in the ticks that are multiples of it */
    void (*compute_feedback)(lw_control_t *control, lw_signals_t *signals);
    /* The work for the next step that needs no measurement. It runs after every task's compute_feedback. */
    void (*prepare_step)(lw_control_t *control, const lw_signals_t *signals);
} lw_task_t;

/* Sets the model's previewed parameters to their values `steps_ahead` steps on. They are the last references. */
static inline void lw_load_preview(lw_control_t *control, int steps_ahead)
{
    const float *const values = control->reference + (steps_ahead + 1) * LW_NR - LW_PREVIEWED;
    for (int i = 0; i < LW_PREVIEWED; i++) {
        control->settings[lw_previewed_slots[i]] = values[i];
    }
}

#endif
