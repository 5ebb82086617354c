/* Runs the tasks of one control step, and applies the commands that change their references and settings. */
#include "lw_control.h"

#include "lw_controller_task.h"
#include "lw_estimator_task.h"

LW_INLINE void compute_task_feedback(const lw_task_t *task, uint32_t tick, lw_control_t *control, lw_signals_t *signals)
{
    if (tick % task->rate_divisor == 0u) {
        task->compute_feedback(control, signals);
    }
}

LW_INLINE void prepare_task(const lw_task_t *task, uint32_t tick, lw_control_t *control, const lw_signals_t *signals)
{
    if (tick % task->rate_divisor == 0u) {
        task->prepare_step(control, signals);
    }
}

/* Each task is named, not looped over, so that the compiler inlines its functions. */
lw_status_t lw_control_run_step(lw_control_t *control, const float *measurements, float *inputs, uint32_t tick)
{
    lw_signals_t signals = {.measurements = measurements, .state_status = LW_BAD_MEASUREMENT, .inputs = inputs};
    compute_task_feedback(&lw_estimator_task, tick, control, &signals);
    compute_task_feedback(&lw_controller_task, tick, control, &signals);
    prepare_task(&lw_estimator_task, tick, control, &signals);
    prepare_task(&lw_controller_task, tick, control, &signals);
    return signals.status;
}

void lw_control_run_estimator(lw_control_t *control, const float *measurements)
{
    update_estimate(control, measurements);
    shift_input_history(control);
}

void lw_control_skip_step(lw_control_t *control)
{
    lw_law_skip_step(&control->law, false);
    shift_preview(control);
}

void lw_control_init(lw_control_t *control)
{
    lw_copy(control->settings, lw_default_settings, LW_SETTINGS);
    (void)lw_control_set_reference(control, 0, lw_default_reference);
#if LW_ODOMETERS > 0
    for (int i = 0; i < LW_NR; i++) {
        control->shifted_reference[i] = 0.0f;
        control->reference_remainder[i] = 0.0f;
    }
#endif
    lw_control_restart(control, lw_default_input);
}

void lw_control_restart(lw_control_t *control, const float *inputs)
{
    lw_law_init(&control->law, control->settings);
    reset_estimator(control);
    for (int age = 0; age < LW_INPUT_HISTORY; age++) {
        lw_copy(control->inputs[age], inputs, LW_INPUTS);
    }
#if LW_PREDICTIONS > 0
    control->newest_prediction = 0;
#endif
    clear_predictions(control);
    control->sample_status = LW_BAD_MEASUREMENT;
    control->unusable_steps = 0;
    control->steps_since_sample = 0;
}

bool lw_control_set_reference(lw_control_t *control, uint32_t steps_ahead, const float *values)
{
    if (steps_ahead > LW_PREVIEW || !lw_are_all_finite(values, LW_NR)) {
        return false;
    }
    for (uint32_t k = steps_ahead; k <= LW_PREVIEW; k++) {
        lw_copy(control->reference + k * LW_NR, values, LW_NR);
    }
    return true;
}

bool lw_control_set_parameters(lw_control_t *control, const float *values)
{
    if (!lw_are_all_finite(values, LW_PARAMETERS)) {
        return false;
    }
    for (int i = 0; i < LW_PARAMETERS; i++) {
        control->settings[lw_tunables[i].slot] = values[i];
    }
    return true;
}

/* `index < LW_TUNABLES`, in a form that draws no warning when that is 0. */
static bool is_tunable_index(uint32_t index)
{
    return index != UINT32_MAX && index + 1u <= LW_TUNABLES;
}

bool lw_control_set_tunable(lw_control_t *control, uint32_t index, float value)
{
    if (!is_tunable_index(index) || !lw_is_finite(value)) {
        return false;
    }
    const lw_tunable_t *const tunable = &lw_tunables[index];
    const bool is_too_low = tunable->lower_slot >= 0 && value < control->settings[tunable->lower_slot];
    const bool is_too_high = tunable->upper_slot >= 0 && value > control->settings[tunable->upper_slot];
    if (is_too_low || is_too_high || value < tunable->min_value || value > tunable->max_value) {
        return false;
    }
    lw_law_change_setting(&control->law, control->settings, tunable->slot, value, control->inputs[0]);
    return true;
}

float lw_control_get_tunable(const lw_control_t *control, uint32_t index)
{
    return is_tunable_index(index) ? control->settings[lw_tunables[index].slot] : NAN;
}

const float *lw_control_get_estimate(const lw_control_t *control)
{
    return get_estimate(control);
}

void lw_control_note_applied(lw_control_t *control, const float *inputs)
{
    lw_copy(control->inputs[0], inputs, LW_INPUTS);
}
