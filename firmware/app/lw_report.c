/* The report that follows a step in real time and standalone. */
#include <string.h>

#include "lw_app_internal.h"

/* Not inlined, or the report would lie on the stack under the controller's frames. */
__attribute__((noinline)) void lw_send_report(const lw_app_t *app, const lw_period_t *period, bool is_overdue)
{
    const lw_timing_t *const timing = &app->timing;
    const uint32_t now_us = lw_port_get_time_us(app->port);
    lw_report_message_t report = {
        .kind = LW_KIND_REPORT,
        .code = period->status,
        .sequence = timing->frame_number,
        .step = app->design.supervisor.step - 1u,
        .time_us = period->start_us,
        .age_us = now_us - timing->sample_us,
        .busy_us = now_us - period->start_us,
        .lost_frames = app->mailbox.lost_frame_count,
        .missed_frames = timing->missed_frame_count,
        .overruns = timing->overrun_count,
        .overflows = (uint16_t)lw_port_get_overflow_count(app->port),
        .ticks = period->ticks,
        .iterations = period->iterations,
        .mode = app->design.supervisor.mode,
        .fault = app->design.supervisor.fault,
    };
    lw_copy_results(app, period, report.inputs, report.estimate, report.camera_measurements);
    if (is_overdue) {
        /* The step is not counted yet, and the supervisor has not seen that it is late. */
        report.step++;
        report.overruns++;
        report.mode = LW_MODE_SAFE;
        report.fault = report.fault == LW_FAULT_NONE ? LW_FAULT_DEADLINE : report.fault;
        memcpy(report.inputs, lw_design.get_fault_output(), sizeof report.inputs);
    }
    for (int i = 0; i < LW_TELEMETRY_VALUES; i++) {
        report.telemetry[i] = i < LW_SENSORS ? app->samples[i] : lw_design.get_reference(&app->design)[i - LW_SENSORS];
    }
    for (int i = 0; i < LW_ODOMETERS; i++) {
        report.origins[i] = app->origins[i];
    }
    /* A report is dropped unless the queue can also hold the reply to a command. */
    const size_t required_bytes = LW_FRAMED_SIZE(sizeof report) + LW_FRAMED_SIZE(sizeof(lw_welcome_message_t));
    if (lw_port_get_send_capacity(app->port) >= required_bytes) {
        lw_frame_send(app->port, &report, sizeof report);
    }
}
