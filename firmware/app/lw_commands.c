/* Executes the mailbox's request between two steps, and writes its reply. */
#include <stdatomic.h>
#include <string.h>

#include "lw_app_internal.h"

static void set_reply(lw_app_t *app, lw_kind_t kind, unsigned code, size_t size)
{
    app->reply.header.kind = (uint8_t)kind;
    app->reply.header.code = (uint8_t)code;
    app->reply_size = (uint16_t)size;
}

static void reject_request(lw_app_t *app, lw_error_t error)
{
    set_reply(app, LW_KIND_ERROR, error, sizeof(lw_error_message_t));
}

static void acknowledge_request(lw_app_t *app, bool is_accepted)
{
    if (is_accepted) {
        set_reply(app, LW_KIND_ACK, 0, sizeof(lw_ack_message_t));
    } else {
        reject_request(app, LW_ERROR_BAD_VALUE);
    }
}

static void set_state_reply(lw_app_t *app)
{
    const lw_supervisor_t *const supervisor = &app->design.supervisor;
    app->reply.state = (lw_state_message_t){
        .step = supervisor->fault == LW_FAULT_NONE ? supervisor->step : supervisor->fault_step,
        .fault_signal_index = supervisor->fault_signal_index,
        .mode = supervisor->mode,
        .fault = supervisor->fault,
    };
    set_reply(app, LW_KIND_STATE, LW_IS_STANDALONE, sizeof app->reply.state);
}

/* Every caller gets the firmware's identity, but only one with the same protocol and design is connected.
 * A standalone motor keeps running, and a latched fault stays for the caller to read. */
static void execute_handshake(lw_app_t *app, const lw_hello_message_t *hello)
{
    const bool is_match = hello->protocol_version == LW_PROTOCOL_VERSION && hello->design_hash == lw_design.hash;
    if (is_match && !LW_IS_STANDALONE) {
        lw_set_clock_mode(app, LW_CLOCK_MODE_LOCK_STEP);
        lw_reset_app(app, LW_RESET_POWER_ON);
        app->design.supervisor.step = 0;
    }
    app->is_connected = is_match;
    app->timing.report_interval = 0;
    lw_welcome_message_t *const welcome = &app->reply.welcome;
    *welcome = (lw_welcome_message_t){.protocol_version = LW_PROTOCOL_VERSION, .design_hash = lw_design.hash};
    strncpy(welcome->board_name, app->port->name, sizeof welcome->board_name - 1u);
    set_reply(app, LW_KIND_WELCOME, lw_port_get_clock(app->port), sizeof *welcome);
}

/* Both kinds of step request begin as `request` does. `reference` is a new point of the preview, or NULL. */
static void execute_step(lw_app_t *app, const lw_step_message_t *request, uint32_t steps_ahead, const float *reference)
{
    if (LW_IS_STANDALONE || app->clock_mode != LW_CLOCK_MODE_LOCK_STEP) {
        reject_request(app, LW_ERROR_WRONG_CLOCK_MODE);
        return;
    }
    const bool is_reference_valid =
        reference == NULL || (steps_ahead <= lw_design.preview_steps && lw_are_values_finite(reference, LW_REFERENCES));
    if (!is_reference_valid || !lw_set_origins(app, request->origins)) {
        reject_request(app, LW_ERROR_BAD_VALUE);
        return;
    }
    lw_period_t period = {.reference = reference, .steps_ahead = steps_ahead, .has_new_samples = true};
    memcpy(app->samples, request->measurements, sizeof request->measurements);
    lw_latch_image(app);
    lw_run_period(app, &period);
    lw_result_message_t *const result = &app->reply.result;
    result->ticks = period.ticks;
    result->iterations = period.iterations;
    result->mode = app->design.supervisor.mode;
    result->fault = app->design.supervisor.fault;
    lw_copy_results(app, &period, result->inputs, result->estimate, result->camera_measurements);
    set_reply(app, LW_KIND_RESULT, period.status, sizeof *result);
}

static bool start_real_time(lw_app_t *app, const lw_start_message_t *request)
{
    if (request->report_interval - 1u >= UINT16_MAX || request->offset_us > LW_MAX_PERIOD_US) {
        return false;
    }
    if (!LW_IS_STANDALONE) {
        app->timing = (lw_timing_t){.due_us = request->offset_us, .frame_number = UINT16_MAX};
        app->mailbox.frame_number = UINT16_MAX;
        app->mailbox.lost_frame_count = 0;
        app->design.supervisor.step = 0;
        lw_set_clock_mode(app, LW_CLOCK_MODE_WAITING);
    }
    app->timing.report_interval = (uint16_t)request->report_interval;
    return true;
}

/* The requests that are only a header. */
static void execute_mode_command(lw_app_t *app, uint8_t kind)
{
    switch (kind) {
    case LW_KIND_ARM:
        if (!lw_design.arm(&app->design)) {
            reject_request(app, LW_ERROR_FAULT_LATCHED);
            return;
        }
        app->needs_link = true;
        app->is_arming_pending = false;
        break;
    case LW_KIND_DISARM:
        lw_design.disarm(&app->design);
        app->is_arming_pending = false;
        break;
    case LW_KIND_CLEAR:
        lw_design.clear_fault(&app->design);
        break;
    case LW_KIND_STOP:
        app->timing.report_interval = 0;
        lw_set_clock_mode(app, LW_IS_STANDALONE ? LW_CLOCK_MODE_RUNNING : LW_CLOCK_MODE_LOCK_STEP);
        break;
    case LW_KIND_GET_STATE:
        break;
    default:
        reject_request(app, LW_ERROR_MALFORMED);
        return;
    }
    lw_write_outputs(app);
    set_state_reply(app);
}

static void execute_command(lw_app_t *app, const lw_request_t *request, size_t size)
{
    const uint8_t kind = request->header.kind;
    const bool has_references = LW_REFERENCES > 0;
    if (kind == LW_KIND_STEP && size == sizeof request->step) {
        execute_step(app, &request->step, 0, NULL);
    } else if (has_references && kind == LW_KIND_STEP_WITH_REFERENCE && size == sizeof request->step_with_reference) {
        const lw_step_with_reference_message_t *const point = &request->step_with_reference;
        execute_step(app, &request->step, point->steps_ahead, point->reference);
    } else if (has_references && kind == LW_KIND_SET_REFERENCE && size == sizeof request->set_reference) {
        acknowledge_request(app, lw_set_reference_at_origins(app, &request->set_reference));
    } else if (LW_PARAMETERS > 0 && kind == LW_KIND_SET_PARAMETERS && size == sizeof request->set_parameters) {
        acknowledge_request(app, lw_design.set_parameters(&app->design, request->set_parameters.values));
    } else if (LW_IMAGE_BYTES > 0 && kind == LW_KIND_IMAGE_CHUNK && size == sizeof request->image_chunk) {
        const lw_image_chunk_message_t *const chunk = &request->image_chunk;
        acknowledge_request(app, lw_store_chunk(app, chunk->image_number, chunk->chunk_index, chunk->pixels));
    } else if (kind == LW_KIND_SET_TUNABLE && size == sizeof request->set_tunable) {
        const lw_set_tunable_message_t *const tunable = &request->set_tunable;
        acknowledge_request(app, lw_design.set_tunable(&app->design, tunable->index, tunable->value));
    } else if (kind == LW_KIND_GET_TUNABLE && size == sizeof request->get_tunable) {
        app->reply.value.value = lw_design.get_tunable(&app->design, request->get_tunable.index);
        set_reply(app, LW_KIND_VALUE, 0, sizeof app->reply.value);
    } else if (kind == LW_KIND_START && size == sizeof request->start) {
        acknowledge_request(app, start_real_time(app, &request->start));
    } else if (kind == LW_KIND_INJECT && size == sizeof request->inject) {
        acknowledge_request(app, lw_schedule_fault(app, request->inject.fault, request->inject.phase));
    } else if (size == sizeof request->header) {
        execute_mode_command(app, kind);
    } else {
        reject_request(app, LW_ERROR_MALFORMED);
    }
}

static bool dispatch_request(lw_app_t *app, const lw_request_t *request, size_t size)
{
    const uint8_t kind = request->header.kind;
    /* More than 1 means that the PC abandoned the requests between, as it does on Ctrl-C. */
    const uint16_t sequence_advance = (uint16_t)(request->header.sequence - app->reply.header.sequence);
    if (kind == LW_KIND_HELLO && size == sizeof request->hello) {
        execute_handshake(app, &request->hello);
    } else if (!app->is_connected) {
        const lw_kind_t reply_kind = lw_is_streamed(kind) ? LW_KIND_NOT_CONNECTED : LW_KIND_ERROR;
        set_reply(app, reply_kind, LW_ERROR_NOT_CONNECTED, sizeof request->header);
    } else if (lw_is_streamed(kind)) {
        const lw_streamed_chunk_message_t *const chunk = &request->streamed_chunk;
        app->timing.steps_since_traffic = 0;
        if (LW_IMAGE_BYTES > 0 && kind == LW_KIND_STREAMED_CHUNK && size == sizeof *chunk) {
            (void)lw_store_chunk(app, chunk->image_number, chunk->chunk_index, chunk->pixels);
        }
        return false;
    } else if (sequence_advance > 0 && sequence_advance < 0x8000u) {
        app->timing.steps_since_traffic = 0;
        execute_command(app, request, size);
    } else {
        return sequence_advance == 0;
    }
    app->reply.header.sequence = request->header.sequence;
    return true;
}

bool lw_latch_request(lw_app_t *app)
{
    lw_mailbox_t *const mailbox = &app->mailbox;
    if (!mailbox->has_request) {
        return false;
    }
    /* Messages take effect in the order of their arrival. */
    lw_latch_sensor_frame(app);
    atomic_signal_fence(memory_order_acquire);
    const bool has_reply = dispatch_request(app, &mailbox->request, mailbox->request_size);
    atomic_signal_fence(memory_order_release);
    mailbox->has_request = false;
    return has_reply;
}
