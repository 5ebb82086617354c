#include "lw_motor_driver.h"

#include <math.h>

#include "lw_board.h"

/* Below this fraction of the filter's response to one count, the shaft is at rest. */
#define REST_THRESHOLD 0.01f

static const lw_wiring_t *const wiring = &lw_design.wiring;

/* The state of the board's one encoder. Positions are integers, so they lose no precision over time. */
typedef struct {
    uint32_t count;
    int32_t turns;        /* from the origin */
    int32_t subdivisions; /* beyond those turns, up to half a turn either way */
    float origin;         /* in turns, and always an integer. It moves only if the angle is the design's odometer. */
    float rates[2];       /* counts per period, after one and two filter stages */
} encoder_t;

static encoder_t encoder;

void lw_start_motor_sensors(void)
{
    encoder = (encoder_t){.count = lw_motor_count()};
}

static int32_t read_count_change(void)
{
    const uint32_t count = lw_motor_count();
    const int32_t change = (int32_t)((count - encoder.count) * (uint32_t)wiring->encoder_sign);
    encoder.count = count;
    return change;
}

/* Two equal first-order filters in series: the mean stays exact, and single counts are attenuated more than by one. */
static float filter_speed(float counts_per_period)
{
    float *const rates = encoder.rates;
    rates[0] += wiring->speed_filter_gain * (counts_per_period - rates[0]);
    rates[1] += wiring->speed_filter_gain * (rates[0] - rates[1]);
    if (fabsf(rates[0]) + fabsf(rates[1]) < REST_THRESHOLD * wiring->speed_filter_gain) {
        rates[0] = 0.0f;
        rates[1] = 0.0f;
    }
    return wiring->speed_per_count * rates[1];
}

static float accumulate_angle(int32_t count_change)
{
    const int32_t per_turn = wiring->subdivisions_per_turn;
    const int32_t subdivisions = encoder.subdivisions + count_change * wiring->subdivisions_per_count;
    const int32_t turns = (subdivisions + (subdivisions < 0 ? -per_turn : per_turn) / 2) / per_turn;
    encoder.subdivisions = subdivisions - turns * per_turn;
    encoder.turns = wiring->is_angle_wrapped ? 0 : (int32_t)((uint32_t)encoder.turns + (uint32_t)turns);
    if (wiring->is_angle_odometer && (encoder.turns > wiring->max_turns || encoder.turns < -wiring->max_turns)) {
        /* Beyond 2^24 turns the sum is rounded. The difference is exact, so `turns` keeps the remainder. */
        const float origin = encoder.origin + (float)encoder.turns;
        encoder.turns -= (int32_t)(origin - encoder.origin);
        encoder.origin = origin;
    }
    return wiring->angle_per_turn * ((float)encoder.turns + (float)encoder.subdivisions / (float)per_turn);
}

void lw_read_motor_sensors(uint32_t period_count, float *samples, float *origins)
{
    const int32_t count_change = wiring->encoder_sign != 0 ? read_count_change() : 0;
    if (wiring->speed_index >= 0) {
        samples[wiring->speed_index] = filter_speed((float)count_change / (float)period_count);
    }
    if (wiring->angle_index >= 0) {
        samples[wiring->angle_index] = accumulate_angle(count_change);
    }
    if (wiring->is_angle_odometer) {
        origins[0] = encoder.origin;
    }
    if (wiring->current_index >= 0) {
        samples[wiring->current_index] = wiring->current_per_sample * (lw_motor_sample() - wiring->zero_current_sample);
    }
}

void lw_write_motor_bridge(bool is_enabled, const float *inputs)
{
    lw_motor_enable(is_enabled);
    lw_motor_drive(is_enabled ? wiring->duty_per_input * inputs[0] : 0.0f);
}
