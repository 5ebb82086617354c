/* The functions that the application's files share. */
#ifndef LW_APP_INTERNAL_H
#define LW_APP_INTERNAL_H

#include <math.h>

#include "lw_app.h"

/* The longest time between two steps, since the clock counts integer microseconds. */
#define LW_MAX_PERIOD_US (lw_design.period_us + (lw_design.period_fraction != 0u))

/* The arguments and results of one step. */
typedef struct {
    const float *reference; /* a valid new point of the preview, or NULL */
    uint32_t steps_ahead, start_us;
    uint32_t ticks;
    uint16_t iterations;
    uint8_t status;
    bool has_new_samples, is_late;
    bool has_estimate; /* the design's main controller ran */
} lw_period_t;

static inline bool lw_are_values_finite(const float *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (!isfinite(values[i])) {
            return false;
        }
    }
    return true;
}

static inline bool lw_is_streamed(uint8_t kind)
{
    return kind == LW_KIND_SENSOR_FRAME || kind == LW_KIND_HEARTBEAT || kind == LW_KIND_STREAMED_CHUNK;
}

/* lw_commands.c. Executes the mailbox's request, and returns whether app->reply is to be sent. */
bool lw_latch_request(lw_app_t *app);

/* lw_scheduler.c */
void lw_set_clock_mode(lw_app_t *app, lw_clock_mode_t mode);
void lw_latch_sensor_frame(lw_app_t *app);

/* lw_step.c */
void lw_reset_app(lw_app_t *app, lw_reset_cause_t cause);
/* From app->samples to the supervisor's outputs. */
void lw_run_period(lw_app_t *app, lw_period_t *period);
/* Passes the supervisor's outputs to the port. Nothing else writes the actuators. */
void lw_write_outputs(const lw_app_t *app);
/* Trips the supervisor, and writes its outputs at once. */
void lw_raise_fault(lw_app_t *app, lw_fault_t fault);
/* The estimate and the camera's measurements are NaN where the step has none. */
void lw_copy_results(const lw_app_t *app, const lw_period_t *period, float *inputs, float *estimate,
                     float *camera_measurements);

/* lw_report.c. Reports the step that has just ended or, with `is_overdue`, the fault output for the running one. */
void lw_send_report(const lw_app_t *app, const lw_period_t *period, bool is_overdue);

/* lw_deadline.c. While the clock runs, every step lies between the first two calls. */
void lw_start_deadline(lw_app_t *app, const lw_period_t *period);
void lw_finish_deadline(lw_app_t *app, lw_period_t *period);
/* Trips the supervisor, once in a period, if the step is late. */
void lw_check_deadline(lw_app_t *app, lw_period_t *period);

/* lw_origins.c. Both return false, and change nothing, if a value is not finite. */
bool lw_set_origins(lw_app_t *app, const float *origins);
bool lw_set_reference_at_origins(lw_app_t *app, const lw_set_reference_message_t *request);

/* lw_images.c. Returns false, and drops the image, unless the chunk is a first one or the next. */
bool lw_store_chunk(lw_app_t *app, uint16_t image_number, uint16_t chunk_index, const uint8_t *pixels);
/* Passes a complete image to the camera. Call it with the measurements that follow the image. */
void lw_latch_image(lw_app_t *app);
/* Adds the camera's measurements to app->samples. */
void lw_run_camera(lw_app_t *app, lw_period_t *period);

/* lw_inject.c. A standalone image has no fault injection. */
bool lw_schedule_fault(lw_app_t *app, unsigned fault, unsigned phase);
void lw_trigger_injected_fault(lw_app_t *app, lw_period_t *period, lw_phase_t phase);

static inline bool lw_is_fault_injected(const lw_app_t *app, lw_fault_t fault)
{
    return !LW_IS_STANDALONE && app->is_injection_active && app->injected_fault == fault;
}

#endif
