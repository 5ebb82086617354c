/* Five tests for each sensor. docs/guides/safety.md has their reasons and limits.
 *
 *   frozen noise    a noisy signal repeats one value exactly
 *   discontinuity   it jumps to zero, to its mirror image or to a constant, or freezes in full motion
 *   no response     it stays within its noise although the inputs should have moved it
 *   reversed        it moves as the model predicts, but with the opposite sign
 *   runaway         its error grows under a saturated input, by more than a load within the input's range explains
 *
 * A sensor's fault corrupts that sensor alone. If another, healthy one disagrees with the model too, the cause is in
 * the plant, and the last four tests start again. */
#include "lw_monitor.h"

#include "lw_responses.h"

/* In standard deviations of the sensor's noise. */
#define NOISE_BAND 8.0f
#define MIN_ERROR 20.0f
#define MIN_MOVEMENT 30.0f
#define MIN_RESPONSE 5.0f

#define ROUNDING_ERROR 5e-7f /* as a fraction of the sample */
#define NOISE_AVERAGING 0.03125f
#define PEAK_DECAY 0.97f
/* A change of the reference accounts for an error of up to MAX_ERROR_TO_MOTION times its size. A reversed sensor shows
 * MIN_ERROR_TO_MOTION when the true signal has passed the reference by half of that change. */
#define MIN_ERROR_TO_MOTION 2.5f
#define MAX_ERROR_TO_MOTION 8.0f
#define MIN_MOVEMENT_TO_ERROR 0.15f
#define MIN_JUMP_TO_PEAK 3.0f
/* Bounds on the responses' difference and sum, as ratios of mean squares. */
#define MIN_UNEXPLAINED_RATIO 0.14f
#define MAX_REVERSED_RATIO 0.15f
#define MAX_MIRRORED_RATIO 0.005f
#define MIN_GROWTH_RATIO 64.0f
#define MIN_BACKGROUND_RATIO 30.0f
#define MIN_DISTURBED_BACKGROUND_RATIO 10.0f

/* The order of lw_update_responses' results for one sensor. */
typedef struct {
    float measured, predicted, effort, is_saturated;
} response_t;
#define RESPONSE_SIZE 4

typedef enum { HEALTHY, SUSPECT, FAILED } evaluation_t;

void lw_monitor_init(lw_monitor_t *monitor)
{
    *monitor = (lw_monitor_t){.samples = {0}};
}

void lw_monitor_restart(lw_monitor_t *monitor)
{
    float origins[LW_MEASUREMENTS];
    lw_copy(origins, monitor->origins, LW_MEASUREMENTS);
    lw_monitor_init(monitor);
    lw_copy(monitor->origins, origins, LW_MEASUREMENTS);
}

static evaluation_t get_worse(evaluation_t first, evaluation_t second)
{
    return first > second ? first : second;
}

static int count_bits(uint32_t bits)
{
    int count = 0;
    for (; bits != 0u; bits &= bits - 1u) {
        count++;
    }
    return count;
}

static float get_noise(const lw_sensor_check_t *check, const lw_sample_history_t *history)
{
    return lw_max(lw_max(check->noise, 0.5f * history->resolution), sqrtf(history->noise_variance));
}

/* White noise reverses two changes in three, and never repeats a sample. Rounding errors do not count as noise. */
static bool is_dithering(const lw_sensor_check_t *check, const lw_sample_history_t *history, float sample)
{
    const float min_noise = lw_max(0.1f * check->noise, ROUNDING_ERROR * fabsf(sample) + 1e-15f);
    return history->changes == UINT32_MAX && history->noise_variance > min_noise * min_noise &&
           count_bits(history->reversals) >= 12;
}

/* Whether the signal was noisy up to `sample`, which is the first that repeats. */
static bool was_noisy(const lw_sensor_check_t *check, const lw_sample_history_t *history, float sample)
{
    /* A speed may stop at exactly zero, but then it has been falling steadily. */
    if (sample == 0.0f) {
        const bool was_at_rest = count_bits(history->reversals & 0xffu) >= 3 && history->jump_samples == 0u;
        return was_at_rest && is_dithering(check, history, sample);
    }
    /* A filtered signal may converge to a constant, but then its last change is a rounding error. */
    const bool is_abrupt = fabsf(history->increment) > ROUNDING_ERROR * fabsf(sample);
    return history->has_dithered && history->changes == UINT32_MAX && is_abrupt;
}

static void start_discontinuity(lw_sample_history_t *history, float jump, bool must_stay_frozen)
{
    history->jump = fabsf(jump);
    history->drift = 0.0f;
    history->jump_samples = 1;
    history->must_stay_frozen = must_stay_frozen;
}

static void update_discontinuity(const lw_sensor_check_t *check, lw_sample_history_t *history, float sample,
                                 float origin, float increment)
{
    const float noise = get_noise(check, history);
    const float band = NOISE_BAND * noise;
    const float min_jump = lw_max(band + check->min_jump, MIN_JUMP_TO_PEAK * history->peak_increment);
    if (history->jump_samples > 0u) {
        history->drift += increment;
        /* Only the first samples must stay: the controller's reaction moves the later ones. */
        const bool is_early = history->jump_samples <= 3u;
        const bool has_moved = fabsf(is_early ? history->drift : increment) > 0.5f * history->jump;
        const bool has_left = history->must_stay_frozen ? increment != 0.0f : has_moved;
        history->jump_samples = has_left ? 0u : history->jump_samples + 1u;
    } else if (noise > 0.0f && fabsf(increment) > min_jump) {
        /* The origin is a sum of many rounded offsets. */
        const float tolerance = band + 1e-3f * fabsf(origin);
        const float reading = origin + sample;
        const bool is_zero = fabsf(reading) <= 0.5f * tolerance;
        const bool is_mirrored = fabsf(2.0f * reading - increment) <= tolerance + 2.0f * history->peak_increment;
        start_discontinuity(history, increment, !is_zero && !is_mirrored);
    } else if (increment == 0.0f && sample != 0.0f && (history->changes & 0xfu) == 0xfu &&
               fabsf(history->increment) > 0.5f * band + 2.0f * history->curvature) {
        /* Friction stops a speed abruptly too, but at zero; and it slows a position down first. */
        start_discontinuity(history, history->increment, true);
    }
}

static void update_history(const lw_sensor_check_t *check, lw_sample_history_t *history, float sample, float origin,
                           float increment)
{
    if (increment == 0.0f && history->repeat_count == 0u) {
        history->was_noisy = was_noisy(check, history, sample);
    }
    history->repeat_count = increment == 0.0f ? history->repeat_count + (history->repeat_count < UINT32_MAX) : 0u;
    /* The first sample may itself be an outlier. */
    if (check->has_model && history->has_increment) {
        update_discontinuity(check, history, sample, origin, increment);
    }
    /* The second difference of white noise has six times its variance. A jump is not noise. */
    const float curvature = fabsf(increment - history->increment);
    if (history->jump_samples == 0u) {
        history->noise_variance += NOISE_AVERAGING * (curvature * curvature / 6.0f - history->noise_variance);
    }
    history->peak_magnitude = lw_max(history->peak_magnitude, fabsf(sample) + fabsf(increment));
    const bool is_smallest = history->resolution == 0.0f || curvature < history->resolution;
    if (is_smallest && curvature > ROUNDING_ERROR * history->peak_magnitude) {
        history->resolution = curvature;
    }
    history->reversals = history->reversals << 1 | (increment * history->increment < 0.0f);
    history->changes = history->changes << 1 | (increment != 0.0f);
    history->has_dithered = history->has_dithered || is_dithering(check, history, sample);
    history->peak_increment = lw_max(PEAK_DECAY * history->peak_increment, fabsf(increment));
    history->increment = increment;
    history->curvature = curvature;
    history->has_increment = true;
}

static void restart_rest(lw_rest_t *rest, float effort)
{
    *rest = (lw_rest_t){
        .quiet = {.initial_effort = effort},
        .constant = {.initial_effort = effort},
        .is_quiet_anchored = true,
        .is_constant_anchored = true,
    };
}

static bool exceeds_noise(const lw_sensor_check_t *check, const lw_sensor_monitor_t *sensor)
{
    const float threshold = MIN_RESPONSE * check->noise_gain * get_noise(check, &sensor->history);
    return sensor->difference_power > threshold * threshold;
}

/* Whether this sensor disagrees with the model newly, and by more than noise or a moderate model error explains. */
static bool shows_disturbance(const lw_sensor_check_t *check, const lw_sensor_monitor_t *sensor,
                              const response_t *response)
{
    const float difference = response->measured - response->predicted;
    const float sum = response->measured + response->predicted;
    const bool is_unexplained = sensor->difference_power > MIN_UNEXPLAINED_RATIO * sensor->sum_power ||
                                difference * difference > sum * sum;
    const bool is_new = sensor->difference_power > MIN_DISTURBED_BACKGROUND_RATIO * sensor->background_power;
    const bool is_large = sensor->difference_power >= check->min_disturbance * check->min_disturbance;
    return is_unexplained && is_new && is_large && exceeds_noise(check, sensor);
}

static evaluation_t evaluate_discontinuity(const lw_sensor_check_t *check, lw_sensor_monitor_t *sensor)
{
    lw_sample_history_t *const history = &sensor->history;
    const uint32_t min_samples = history->must_stay_frozen ? check->frozen_samples : 0u;
    if (history->jump_samples <= check->confirm_samples || history->jump_samples <= min_samples) {
        return history->jump_samples > 0u ? SUSPECT : HEALTHY;
    }
    /* The model may explain a constant, as it does at an end stop that it includes. */
    if (!history->must_stay_frozen || sensor->difference_power > MIN_UNEXPLAINED_RATIO * sensor->sum_power) {
        return FAILED;
    }
    if (history->jump_samples > min_samples + check->confirm_samples + check->reversed_steps) {
        history->jump_samples = 0;
    }
    return SUSPECT;
}

static void update_interval(lw_interval_t *interval, const response_t *response, float max_friction)
{
    interval->load += response->predicted - response->measured;
    interval->peak_load = lw_max(interval->peak_load, fabsf(interval->load));
    const bool has_effort = fabsf(response->effort - interval->initial_effort) >= 1.0f;
    if (interval->waited_steps > 0u || has_effort || interval->peak_load > max_friction) {
        interval->waited_steps += interval->waited_steps < UINT32_MAX;
    }
}

static evaluation_t evaluate_interval(const lw_sensor_check_t *check, const lw_interval_t *interval, float min_movement)
{
    uint32_t waited_steps = interval->waited_steps;
    for (int n = 0; n < LW_WAIT_COUNT && waited_steps >= check->wait_steps; n++, waited_steps /= LW_WAIT_RATIO) {
        if (min_movement > 0.0f && check->movement_gains[n] * interval->peak_load > min_movement) {
            return FAILED;
        }
    }
    return interval->waited_steps > 0u ? SUSPECT : HEALTHY;
}

static evaluation_t evaluate_rest(const lw_sensor_check_t *check, lw_sensor_monitor_t *sensor, float increment,
                                  float error, const response_t *response)
{
    lw_rest_t *const rest = &sensor->rest;
    const float noise = get_noise(check, &sensor->history);
    rest->displacement += increment;
    if (fabsf(rest->displacement) > NOISE_BAND * noise) {
        restart_rest(rest, response->effort);
    }
    if (increment != 0.0f || (!rest->is_constant_anchored && rest->constant.waited_steps > 0u)) {
        rest->constant = (lw_interval_t){.initial_effort = response->effort};
        rest->is_constant_anchored = true;
    }
    update_interval(&rest->constant, response, check->max_friction);
    /* Noise adds to the load, so only the effort counts for a signal that still changes. */
    update_interval(&rest->quiet, response, INFINITY);
    /* A sensor that has never changed has an unknown resolution. */
    const float min_movement = noise > 0.0f ? MIN_MOVEMENT * noise : MIN_MOVEMENT_TO_ERROR * fabsf(error);
    const evaluation_t evaluation = evaluate_interval(check, &rest->constant, min_movement);
    /* An input that follows a slowly growing load leaves a live signal quiet too, but near an unchanged reference. */
    if ((rest->has_new_reference || !rest->is_quiet_anchored) && fabsf(error) > MIN_ERROR * noise) {
        return get_worse(evaluation, evaluate_interval(check, &rest->quiet, min_movement));
    }
    rest->quiet.waited_steps = 0;
    return evaluation;
}

/* Under feedback, a growing or random load makes the responses opposite too, for a while. So the disagreement must be
 * new, and either follow a change of the reference or grow as positive feedback makes it. */
static evaluation_t evaluate_direction(const lw_sensor_check_t *check, lw_sensor_monitor_t *sensor,
                                       const response_t *response, bool is_commanded)
{
    const float difference = response->measured - response->predicted;
    const float sum = response->measured + response->predicted;
    sensor->difference_power += check->averaging * (difference * difference - sensor->difference_power);
    sensor->sum_power += check->averaging * (sum * sum - sensor->sum_power);
    const bool is_opposite = sensor->sum_power < MAX_REVERSED_RATIO * sensor->difference_power;
    const bool is_new = sensor->difference_power > MIN_BACKGROUND_RATIO * sensor->background_power;
    if (!is_opposite || !is_new || !exceeds_noise(check, sensor)) {
        sensor->background_power += check->background_averaging * (sensor->difference_power - sensor->background_power);
        sensor->reversed_steps = 0;
        return is_opposite ? SUSPECT : HEALTHY;
    }
    if (sensor->reversed_steps == 0u) {
        sensor->onset_power = sensor->difference_power;
        sensor->onset_effort = response->effort;
    }
    /* The mean squares remember a load step for longer than the responses stay opposite. */
    const bool is_opposite_now = sum * sum < MAX_REVERSED_RATIO * 2.0f * difference * difference;
    if (is_opposite_now) {
        sensor->reversed_steps++;
    } else if (sensor->reversed_steps > 0u) {
        sensor->reversed_steps--;
    }
    const bool has_grown = sensor->difference_power > MIN_GROWTH_RATIO * sensor->onset_power &&
                           fabsf(response->effort - sensor->onset_effort) >= 1.0f;
    /* A load moves the sensor before the controller reacts, so it never mirrors the prediction this closely. */
    const bool is_mirrored = sensor->sum_power < MAX_MIRRORED_RATIO * sensor->difference_power;
    const uint32_t min_steps = is_mirrored ? check->reversed_steps / 4u : check->reversed_steps;
    const bool has_lasted = is_opposite_now && sensor->reversed_steps > min_steps;
    return has_lasted && (is_commanded || has_grown) ? FAILED : SUSPECT;
}

static evaluation_t evaluate_excursion(const lw_sensor_check_t *check, lw_sensor_monitor_t *sensor, float error,
                                       const response_t *response)
{
    lw_excursion_t *const excursion = &sensor->excursion;
    if (error * excursion->error <= 0.0f || fabsf(error) <= NOISE_BAND * get_noise(check, &sensor->history)) {
        *excursion = (lw_excursion_t){.error = error};
        return HEALTHY;
    }
    excursion->load += response->predicted - response->measured;
    if (response->is_saturated == 0.0f || excursion->saturated_steps == 0u) {
        excursion->onset_error = fabsf(error);
        excursion->saturated_steps = 0;
    }
    excursion->saturated_steps += response->is_saturated != 0.0f && excursion->saturated_steps < UINT32_MAX;
    const bool is_overloaded = fabsf(excursion->load) > check->max_load && fabsf(error) > excursion->onset_error;
    if (!is_overloaded) {
        return HEALTHY;
    }
    return excursion->saturated_steps > check->wait_steps + check->reversed_steps ? FAILED : SUSPECT;
}

/* Gives the change of each sensor since its last sample, and 0 for a sensor without a sample. */
static void update_histories(lw_monitor_t *monitor, const float *samples, float *increments)
{
    lw_compute_increments(samples, monitor->samples, increments);
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        lw_sensor_monitor_t *const sensor = &monitor->sensors[i];
        if (sensor->has_sample && lw_is_finite(increments[i])) {
            update_history(&lw_sensor_checks[i], &sensor->history, samples[i], monitor->origins[i], increments[i]);
        } else {
            increments[i] = 0.0f;
        }
    }
}

/* Returns whether a recent change of some reference accounts for its tracking error. */
static bool update_references(lw_monitor_t *monitor, const float *references, const float *errors)
{
    bool is_commanded = false;
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        const int32_t index = lw_sensor_checks[i].reference_index;
        if (index >= 0 && references[index] != monitor->references[index]) {
            monitor->sensors[i].rest.has_new_reference = true;
        }
    }
    for (int i = 0; i < LW_NR; i++) {
        const float change = monitor->has_started ? references[i] - monitor->references[i] : errors[i];
        monitor->references[i] = references[i];
        monitor->reference_motions[i] += fabsf(change) - LW_REFERENCE_FORGETTING * monitor->reference_motions[i];
        /* An infinite error, which is that of an input's reference, never passes. */
        is_commanded |= MAX_ERROR_TO_MOTION * monitor->reference_motions[i] > fabsf(errors[i]);
    }
    monitor->has_started = true;
    return is_commanded;
}

static bool have_all_sampled(const lw_monitor_t *monitor)
{
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        if (!monitor->sensors[i].has_sample && lw_sensor_checks[i].has_model) {
            return false;
        }
    }
    return true;
}

/* After an absurd sample, or where the model is not finite. The tests that need no model go on. */
static void restart_responses(lw_monitor_t *monitor)
{
    for (int i = 0; i < LW_MONITOR_MEMORY; i++) {
        monitor->memory[i] = 0.0f;
    }
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        lw_sensor_monitor_t *const sensor = &monitor->sensors[i];
        const bool is_history_valid = lw_is_finite(sensor->history.noise_variance);
        *sensor = (lw_sensor_monitor_t){
            .history = is_history_valid ? sensor->history : (lw_sample_history_t){.increment = 0.0f},
            .has_sample = is_history_valid && sensor->has_sample,
        };
    }
}

/* Sets `evaluations`, and returns whether a healthy sensor shows that the plant differs from the model. */
static bool evaluate_responses(lw_monitor_t *monitor, const float *increments, const lw_monitor_context_t *context,
                               evaluation_t *evaluations)
{
    float results[LW_MONITOR_MEMORY + RESPONSE_SIZE * LW_MEASUREMENTS];
    float errors[LW_AT_LEAST_ONE(LW_NR)] = {0};
    bool is_plant_disturbed = false;
    lw_compute_errors(context->reference, monitor->samples, context->estimate, errors);
    const bool is_commanded = update_references(monitor, context->reference, errors);
    lw_update_responses(monitor->memory, increments, monitor->samples, context->estimate, context->inputs,
                        context->parameters, results);
    lw_copy(monitor->memory, results, LW_MONITOR_MEMORY);
    bool is_finite = lw_are_all_finite(results, LW_MONITOR_MEMORY);
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        const lw_sensor_check_t *const check = &lw_sensor_checks[i];
        lw_sensor_monitor_t *const sensor = &monitor->sensors[i];
        if (check->has_model) {
            const float *const values = results + LW_MONITOR_MEMORY + RESPONSE_SIZE * i;
            const float error = check->reference_index < 0 ? 0.0f : errors[check->reference_index];
            const response_t response = {values[0], values[1], values[2], values[3]};
            /* A load that arrives with a change of the reference looks like a reversal, until the error has grown. */
            bool is_expected = is_commanded;
            if (check->reference_index >= 0) {
                const float motion = monitor->reference_motions[check->reference_index];
                const float size = fabsf(error);
                is_expected = size >= MIN_ERROR_TO_MOTION * motion && size < MAX_ERROR_TO_MOTION * motion;
            }
            evaluations[i] = evaluate_direction(check, sensor, &response, is_expected);
            evaluations[i] = get_worse(evaluations[i], evaluate_excursion(check, sensor, error, &response));
            evaluations[i] = get_worse(evaluations[i], evaluate_discontinuity(check, sensor));
            evaluations[i] = get_worse(evaluations[i], evaluate_rest(check, sensor, increments[i], error, &response));
            is_plant_disturbed |= evaluations[i] == HEALTHY && shows_disturbance(check, sensor, &response);
            is_finite = is_finite && lw_is_finite(sensor->difference_power + sensor->history.noise_variance);
        }
    }
    for (int i = 0; is_plant_disturbed && i < LW_MEASUREMENTS; i++) {
        if (evaluations[i] == FAILED) {
            monitor->sensors[i].history.jump_samples = 0;
            monitor->sensors[i].reversed_steps = 0;
            monitor->sensors[i].excursion = (lw_excursion_t){.load = 0.0f};
            restart_rest(&monitor->sensors[i].rest, results[LW_MONITOR_MEMORY + RESPONSE_SIZE * i + 2]);
        }
    }
    if (!is_finite) {
        restart_responses(monitor);
    }
    return is_plant_disturbed || !is_finite;
}

void lw_monitor_check_samples(lw_monitor_t *monitor, const float *samples, const lw_monitor_context_t *context,
                              bool *has_failed)
{
    float increments[LW_MEASUREMENTS];
    evaluation_t evaluations[LW_MEASUREMENTS] = {HEALTHY};
    update_histories(monitor, samples, increments);
    const bool is_excused = have_all_sampled(monitor) && evaluate_responses(monitor, increments, context, evaluations);
    for (int i = 0; i < LW_MEASUREMENTS; i++) {
        lw_sensor_monitor_t *const sensor = &monitor->sensors[i];
        const uint32_t frozen_samples = lw_sensor_checks[i].frozen_samples;
        const bool is_frozen = sensor->history.was_noisy && sensor->history.repeat_count >= frozen_samples;
        has_failed[i] = (is_frozen && frozen_samples > 0u) || (evaluations[i] == FAILED && !is_excused);
        if (lw_is_finite(samples[i])) {
            monitor->samples[i] = samples[i];
            sensor->has_sample = true;
        }
    }
}
