/* Internal to the library. Its public API is in dc_motor_controller.h. */
#include "dc_motor_ekf.h"

#include "dc_motor_filter.h"

#define EACH(i, count) DC_MOTOR_UNROLL(4) for (int i = 0; i < (count); i++)
/* Thresholds on the squared innovation over its variance. */
#define EXTREME_INNOVATION 1e8f
#define OUTLIER_THRESHOLD 36.0f
#define INNOVATION_LEVEL_DECAY 0.9f
#define START_UP_SAMPLES 10u
/* A sensor with less than this fraction of its initial variance left by the other sensors is redundant. */
#define MIN_INDEPENDENT_FRACTION 1e-3f

void dc_motor_ekf_init(dc_motor_ekf_t *ekf)
{
    for (int i = 0; i < DC_MOTOR_NE; i++) {
        ekf->estimate[i] = dc_motor_initial_estimate[i];
        ekf->rounding_error[i] = 0.0f;
        ekf->variance[i] = dc_motor_initial_variance[i];
        EACH(j, DC_MOTOR_NE) { ekf->upper[i][j] = i == j ? 1.0f : 0.0f; }
    }
    EACH(sensor, DC_MOTOR_NY) { ekf->sensors[sensor] = (dc_motor_ekf_sensor_t){.innovation_level = 1.0f}; }
    ekf->has_extreme_innovation = false;
}

/* Kahan's sum, so that changes below an ulp of the estimate still add up. */
DC_MOTOR_INLINE float add_compensated(dc_motor_ekf_t *ekf, int index, float change)
{
    const float addend = change + ekf->rounding_error[index];
    const float sum = ekf->estimate[index] + addend;
    ekf->rounding_error[index] = addend - (sum - ekf->estimate[index]);
    return sum;
}

/* Multiplies a row by U, in place. */
DC_MOTOR_INLINE void multiply_by_upper(const dc_motor_ekf_t *ekf, float *row)
{
    for (int j = DC_MOTOR_NE - 1; j > 0; j--) {
        float sum = row[j];
        for (int m = 0; m < j; m++) {
            sum = dc_motor_fma(row[m], ekf->upper[m][j], sum);
        }
        row[j] = sum;
    }
}

/* Thornton's update: a weighted Gram-Schmidt sweep over the rows of [F U, the process noise's U], last row first. */
void dc_motor_ekf_predict(dc_motor_ekf_t *ekf, const float *input, const float *parameters)
{
    float change[DC_MOTOR_NE], propagated[DC_MOTOR_NE][DC_MOTOR_NE], noise[DC_MOTOR_NE][DC_MOTOR_NE], variance[DC_MOTOR_NE];
    dc_motor_evaluate_transition(ekf->estimate, input, parameters, change, propagated);
    for (int i = 0; i < DC_MOTOR_NE; i++) {
        multiply_by_upper(ekf, propagated[i]);
        EACH(j, DC_MOTOR_NE) { noise[i][j] = dc_motor_process_factor[i][j]; }
        ekf->estimate[i] = add_compensated(ekf, i, change[i]);
        variance[i] = ekf->variance[i];
    }
    for (int j = DC_MOTOR_NE - 1; j >= 0; j--) {
        float weighted_propagated[DC_MOTOR_NE], weighted_noise[DC_MOTOR_NE];
        float total = 0.0f;
        EACH(m, DC_MOTOR_NE) {
            weighted_propagated[m] = propagated[j][m] * variance[m];
            weighted_noise[m] = noise[j][m] * dc_motor_process_variance[m];
            total = dc_motor_fma(weighted_noise[m], noise[j][m], total);
            total = dc_motor_fma(weighted_propagated[m], propagated[j][m], total);
        }
        ekf->variance[j] = total;
        const float inverse = total > FLT_MIN ? 1.0f / total : 0.0f;
        for (int i = 0; i < j; i++) {
            float projection = 0.0f;
            EACH(m, DC_MOTOR_NE) { projection = dc_motor_fma(propagated[i][m], weighted_propagated[m], projection); }
            for (int m = j; m < DC_MOTOR_NE; m++) {
                projection = dc_motor_fma(noise[i][m], weighted_noise[m], projection);
            }
            projection *= inverse;
            ekf->upper[i][j] = projection;
            EACH(m, DC_MOTOR_NE) { propagated[i][m] = dc_motor_fma(-projection, propagated[j][m], propagated[i][m]); }
            for (int m = j; m < DC_MOTOR_NE; m++) {
                noise[i][m] = dc_motor_fma(-projection, noise[j][m], noise[i][m]);
            }
        }
    }
}

/* Bierman's update for one sensor. `row` is its Jacobian times U. The correction is added to `change`. */
static void apply_measurement_update(dc_motor_ekf_t *ekf, const float *row, float innovation, float noise_variance,
                                     float *change)
{
    float gain[DC_MOTOR_NE];
    float total = noise_variance;
    for (int j = 0; j < DC_MOTOR_NE; j++) {
        const float weighted = ekf->variance[j] * row[j];
        const float previous_total = total;
        total = dc_motor_fma(weighted, row[j], total);
        ekf->variance[j] *= previous_total / total;
        const float factor = -row[j] / previous_total;
        for (int i = 0; i < j; i++) {
            const float previous_entry = ekf->upper[i][j];
            ekf->upper[i][j] = dc_motor_fma(gain[i], factor, previous_entry);
            gain[i] = dc_motor_fma(previous_entry, weighted, gain[i]);
        }
        gain[j] = weighted;
    }
    const float step = innovation / total;
    EACH(i, DC_MOTOR_NE) { change[i] = dc_motor_fma(gain[i], step, change[i]); }
}

DC_MOTOR_INLINE float compute_dot_product(const float *left, const float *right)
{
    float sum = 0.0f;
    EACH(i, DC_MOTOR_NE) { sum = dc_motor_fma(left[i], right[i], sum); }
    return sum;
}

/* Sets `direction` to the initial covariance times a sensor's Jacobian, and returns its effect on that sensor. */
static float compute_initial_direction(const float *jacobian_row, float *direction)
{
    EACH(i, DC_MOTOR_NE) { direction[i] = jacobian_row[i] * dc_motor_initial_variance[i]; }
    return compute_dot_product(jacobian_row, direction);
}

/* A sensor's first sample moves what it sees all the way. A measurement update from the arbitrary initial estimate
 * would take the difference for a huge velocity or load. The move keeps the readings of the sensors that came previous_total,
 * as far as it can: a bearing must not undo a range. */
static void initialise_from_sample(const dc_motor_ekf_t *ekf, int index, float jacobian[DC_MOTOR_NY][DC_MOTOR_NE], float innovation,
                                   float *change)
{
    float direction[DC_MOTOR_NE], other_direction[DC_MOTOR_NE];
    const float full_effect = compute_initial_direction(jacobian[index], direction);
    for (int other = 0; other < DC_MOTOR_NY; other++) {
        const bool is_kept = other != index && ekf->sensors[other].initialisation_count > 0u;
        const float overlap = is_kept ? compute_dot_product(jacobian[other], direction) : 0.0f;
        if (overlap != 0.0f) {
            const float variance = compute_initial_direction(jacobian[other], other_direction);
            const float fraction = overlap / (variance + dc_motor_sensor_variance[other]);
            EACH(i, DC_MOTOR_NE) { direction[i] = dc_motor_fma(-fraction, other_direction[i], direction[i]); }
        }
    }
    float effect = compute_dot_product(jacobian[index], direction);
    if (!(effect > MIN_INDEPENDENT_FRACTION * full_effect)) {
        effect = compute_initial_direction(jacobian[index], direction);
    }
    /* What remains of a partly redundant sensor is small, and fitting it exactly would amplify the sensor's noise. */
    const float noise_variance = dc_motor_sensor_variance[index];
    const bool is_noise = effect < full_effect && innovation * innovation < OUTLIER_THRESHOLD * noise_variance;
    effect = dc_motor_fma(is_noise ? 1.0f : 1e-6f, noise_variance, effect);
    EACH(i, DC_MOTOR_NE) { change[i] = dc_motor_fma(direction[i] / effect, innovation, change[i]); }
}

/* Skips one sample that is far outside both its predicted variance and the sensor's recent innovations. If the next
 * one is as far, the signal has really moved. */
static void process_sample(dc_motor_ekf_t *ekf, int index, float jacobian[DC_MOTOR_NY][DC_MOTOR_NE], float innovation, float *change)
{
    dc_motor_ekf_sensor_t *const sensor = &ekf->sensors[index];
    const float noise_variance = dc_motor_sensor_variance[index];
    float row[DC_MOTOR_NE];
    float variance = noise_variance;
    dc_motor_copy(row, jacobian[index], DC_MOTOR_NE);
    multiply_by_upper(ekf, row);
    EACH(i, DC_MOTOR_NE) { variance = dc_motor_fma(ekf->variance[i] * row[i], row[i], variance); }
    const float normalised = innovation * innovation / variance;
    const bool is_outlier = !(normalised <= OUTLIER_THRESHOLD * sensor->innovation_level);
    if (sensor->initialisation_count > 0u && is_outlier && !sensor->has_skipped) {
        sensor->has_skipped = true;
        return;
    }
    /* Two samples against the initial one show that it was the outlier. After an extreme one, the next
     * initialisation is still off by its rounding error. */
    if (sensor->sample_count == 0u && (sensor->initialisation_count == 0u || is_outlier)) {
        initialise_from_sample(ekf, index, jacobian, innovation, change);
        innovation = 0.0f;
        sensor->initialisation_count++;
        sensor->sample_count = sensor->initialisation_count > (normalised < EXTREME_INNOVATION ? 1u : 2u);
    } else {
        const float level = dc_motor_max(INNOVATION_LEVEL_DECAY * sensor->innovation_level, normalised);
        sensor->innovation_level = dc_motor_clamp(level, 1.0f, EXTREME_INNOVATION);
        ekf->has_extreme_innovation |= !(normalised <= EXTREME_INNOVATION);
        /* This early, a large innovation means that the states started far off, and not that a load has come. */
        if (sensor->sample_count < START_UP_SAMPLES && normalised > OUTLIER_THRESHOLD) {
            EACH(i, DC_MOTOR_STATES) { ekf->variance[i] *= dc_motor_min(normalised, EXTREME_INNOVATION); }
        }
        sensor->sample_count += sensor->sample_count < START_UP_SAMPLES;
    }
    sensor->has_skipped = false;
    apply_measurement_update(ekf, row, innovation, noise_variance, change);
}

int dc_motor_ekf_correct(dc_motor_ekf_t *ekf, const float *measurements, const float *input, const float *parameters)
{
    float expected[DC_MOTOR_NY], innovations[DC_MOTOR_NY], jacobian[DC_MOTOR_NY][DC_MOTOR_NE], change[DC_MOTOR_NE];
    int sample_count = 0;
    dc_motor_evaluate_sensors(ekf->estimate, input, parameters, expected, jacobian);
    dc_motor_compute_innovations(measurements, expected, innovations);
    EACH(i, DC_MOTOR_NE) { change[i] = 0.0f; }
    for (int sensor = 0; sensor < DC_MOTOR_NY; sensor++) {
        if (dc_motor_is_finite(measurements[sensor])) {
            float innovation = innovations[sensor];
            EACH(i, DC_MOTOR_NE) { innovation = dc_motor_fma(-jacobian[sensor][i], change[i], innovation); }
            process_sample(ekf, sensor, jacobian, innovation, change);
            sample_count++;
        }
    }
    EACH(i, DC_MOTOR_NE) { change[i] = add_compensated(ekf, i, change[i]); }
    dc_motor_wrap_estimate(change, ekf->estimate);
    return sample_count;
}
