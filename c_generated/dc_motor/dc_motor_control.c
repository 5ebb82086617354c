/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* Runs the tasks of one control step, and applies the commands that change their references and settings. */
#include "dc_motor_control.h"

#include "dc_motor_controller_task.h"
#include "dc_motor_estimator_task.h"

DC_MOTOR_INLINE void compute_task_feedback(const dc_motor_task_t *task, uint32_t tick, dc_motor_control_t *control, dc_motor_signals_t *signals)
{
    if (tick % task->rate_divisor == 0u) {
        task->compute_feedback(control, signals);
    }
}

DC_MOTOR_INLINE void prepare_task(const dc_motor_task_t *task, uint32_t tick, dc_motor_control_t *control, const dc_motor_signals_t *signals)
{
    if (tick % task->rate_divisor == 0u) {
        task->prepare_step(control, signals);
    }
}

/* Each task is named, not looped over, so that the compiler inlines its functions. */
dc_motor_status_t dc_motor_control_run_step(dc_motor_control_t *control, const float *measurements, float *inputs, uint32_t tick)
{
    dc_motor_signals_t signals = {.measurements = measurements, .state_status = DC_MOTOR_BAD_MEASUREMENT, .inputs = inputs};
    compute_task_feedback(&dc_motor_estimator_task, tick, control, &signals);
    compute_task_feedback(&dc_motor_controller_task, tick, control, &signals);
    prepare_task(&dc_motor_estimator_task, tick, control, &signals);
    prepare_task(&dc_motor_controller_task, tick, control, &signals);
    return signals.status;
}

void dc_motor_control_run_estimator(dc_motor_control_t *control, const float *measurements)
{
    update_estimate(control, measurements);
    shift_input_history(control);
}

void dc_motor_control_skip_step(dc_motor_control_t *control)
{
    dc_motor_law_skip_step(&control->law, false);
    shift_preview(control);
}

void dc_motor_control_init(dc_motor_control_t *control)
{
    dc_motor_copy(control->settings, dc_motor_default_settings, DC_MOTOR_SETTINGS);
    (void)dc_motor_control_set_reference(control, 0, dc_motor_default_reference);
#if DC_MOTOR_ODOMETERS > 0
    for (int i = 0; i < DC_MOTOR_NR; i++) {
        control->shifted_reference[i] = 0.0f;
        control->reference_remainder[i] = 0.0f;
    }
#endif
    dc_motor_control_restart(control, dc_motor_default_input);
}

void dc_motor_control_restart(dc_motor_control_t *control, const float *inputs)
{
    dc_motor_law_init(&control->law, control->settings);
    reset_estimator(control);
    for (int age = 0; age < DC_MOTOR_INPUT_HISTORY; age++) {
        dc_motor_copy(control->inputs[age], inputs, DC_MOTOR_INPUTS);
    }
#if DC_MOTOR_PREDICTIONS > 0
    control->newest_prediction = 0;
#endif
    clear_predictions(control);
    control->sample_status = DC_MOTOR_BAD_MEASUREMENT;
    control->unusable_steps = 0;
    control->steps_since_sample = 0;
}

bool dc_motor_control_set_reference(dc_motor_control_t *control, uint32_t steps_ahead, const float *values)
{
    if (steps_ahead > DC_MOTOR_PREVIEW || !dc_motor_are_all_finite(values, DC_MOTOR_NR)) {
        return false;
    }
    for (uint32_t k = steps_ahead; k <= DC_MOTOR_PREVIEW; k++) {
        dc_motor_copy(control->reference + k * DC_MOTOR_NR, values, DC_MOTOR_NR);
    }
    return true;
}

bool dc_motor_control_set_parameters(dc_motor_control_t *control, const float *values)
{
    if (!dc_motor_are_all_finite(values, DC_MOTOR_PARAMETERS)) {
        return false;
    }
    for (int i = 0; i < DC_MOTOR_PARAMETERS; i++) {
        control->settings[dc_motor_tunables[i].slot] = values[i];
    }
    return true;
}

/* `index < DC_MOTOR_TUNABLES`, in a form that draws no warning when that is 0. */
static bool is_tunable_index(uint32_t index)
{
    return index != UINT32_MAX && index + 1u <= DC_MOTOR_TUNABLES;
}

bool dc_motor_control_set_tunable(dc_motor_control_t *control, uint32_t index, float value)
{
    if (!is_tunable_index(index) || !dc_motor_is_finite(value)) {
        return false;
    }
    const dc_motor_tunable_t *const tunable = &dc_motor_tunables[index];
    const bool is_too_low = tunable->lower_slot >= 0 && value < control->settings[tunable->lower_slot];
    const bool is_too_high = tunable->upper_slot >= 0 && value > control->settings[tunable->upper_slot];
    if (is_too_low || is_too_high || value < tunable->min_value || value > tunable->max_value) {
        return false;
    }
    dc_motor_law_change_setting(&control->law, control->settings, tunable->slot, value, control->inputs[0]);
    return true;
}

float dc_motor_control_get_tunable(const dc_motor_control_t *control, uint32_t index)
{
    return is_tunable_index(index) ? control->settings[dc_motor_tunables[index].slot] : NAN;
}

const float *dc_motor_control_get_estimate(const dc_motor_control_t *control)
{
    return get_estimate(control);
}

void dc_motor_control_note_applied(dc_motor_control_t *control, const float *inputs)
{
    dc_motor_copy(control->inputs[0], inputs, DC_MOTOR_INPUTS);
}
