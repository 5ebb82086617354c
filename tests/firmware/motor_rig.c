/* A standalone image on the fake board, wired to a simulated DC motor. It is a library for the tests to drive. */
#include <math.h>
#include <string.h>

#include "fake/lw_fake.h"
#include "lw_board_port.h"

#define TURN 6.283185307179586
#define SUBSTEP_US 1000u

/* The motor is that of loopwright.plants.dc_motor, with a 24 V bridge, 4096 counts a turn and 0.1 V/A. */
struct {
    double angle, speed, current, load;
    double held_speed; /* unless NaN, something else turns the shaft at this speed */
    double encoder_sign, adc_gain;
    double step_us; /* the time that a controller's step takes */
} rig;

static lw_app_t app;
static uint32_t plant_us;

lw_clock_t lw_board_clock(void) { return LW_CLOCK_CYCLES; }
uint32_t lw_board_start_stopwatch(void) { return 0; }

uint32_t lw_board_stop_stopwatch(uint32_t start)
{
    lw_fake_advance_clock((uint32_t)rig.step_us);
    return start;
}

static void move_motor(void)
{
    const double dt = SUBSTEP_US * 1e-6;
    const double current_rate = (24.0 * (double)lw_fake_motor.duty - 2.0 * rig.current - 0.1 * rig.speed) / 0.5;
    rig.current = lw_fake_motor.is_enabled ? rig.current + dt * current_rate : 0.0;
    rig.speed += dt * (0.1 * rig.current - 0.2 * rig.speed - rig.load) / 0.02;
    rig.speed = isnan(rig.held_speed) ? rig.speed : rig.held_speed;
    rig.angle += dt * rig.speed;
    /* The counter starts just short of its wrap. */
    lw_fake_motor.count = UINT32_MAX - 1000u + (uint32_t)(int64_t)floor(rig.encoder_sign * rig.angle * 4096.0 / TURN);
    lw_fake_motor.sample = (float)((1.65 + rig.adc_gain * rig.current) / 3.3);
}

void rig_restart(int cause)
{
    memset(&app, 0, sizeof app);
    lw_fake_board = (lw_fake_board_t){.reset_cause = (lw_reset_cause_t)cause};
    lw_fake_motor.is_enabled = false;
    plant_us = 0;
    move_motor();
    lw_app_start(&app, &lw_board_port);
}

size_t rig_exchange_message(const char *message, size_t size, char *reply)
{
    const size_t reply_size = lw_app_exchange_message(&app, message, size);
    memcpy(reply, &app.reply, reply_size);
    return reply_size;
}

/* Runs for `periods`. Unless `log` is NULL, each adds a row: speed, duty, enabled, then the samples.
 * Returns false if the watchdog would have expired. */
bool rig_run_periods(long periods, double *log)
{
    for (long k = 0; k < periods; k++) {
        for (; app.timing.due_us - plant_us - SUBSTEP_US < 0x80000000u; plant_us += SUBSTEP_US) {
            move_motor();
        }
        for (const uint32_t step = app.design.supervisor.step; app.design.supervisor.step == step;) {
            lw_board_run_app(&app);
            if (lw_fake_has_watchdog_expired()) {
                return false;
            }
        }
        if (log != NULL) {
            *log++ = rig.speed;
            *log++ = (double)lw_fake_motor.duty;
            *log++ = lw_fake_motor.is_enabled;
            for (int i = 0; i < LW_SENSORS; i++) {
                *log++ = (double)app.samples[i];
            }
        }
    }
    return true;
}
