/* The link: from received bytes to the mailbox, and from a reply to the port. */
#include <stdatomic.h>
#include <string.h>

#include "lw_app_internal.h"

/* A sensor frame up to this far behind the newest is a delayed duplicate. One further behind is in fact far ahead. */
#define MAX_STALE_FRAMES 1024u

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "messages are little-endian structs");

static void post_sensor_frame(lw_app_t *app, const void *message)
{
    lw_mailbox_t *const mailbox = &app->mailbox;
    const uint8_t back_index = mailbox->front_index ^ 1u;
    lw_sensor_frame_t *const frame = &mailbox->frames[back_index];
    memcpy(&frame->message, message, sizeof frame->message);
    const uint16_t frame_number = frame->message.sequence;
    const bool is_stale = (uint16_t)(mailbox->frame_number - frame_number) < MAX_STALE_FRAMES;
    if (is_stale || !lw_are_values_finite(frame->message.origins, LW_ODOMETERS)) {
        return;
    }
    frame->arrival_us = lw_port_get_time_us(app->port);
    mailbox->lost_frame_count = (uint16_t)(mailbox->lost_frame_count + frame_number - mailbox->frame_number - 1u);
    mailbox->frame_number = frame_number;
    atomic_signal_fence(memory_order_release);
    mailbox->front_index = back_index;
    mailbox->has_frame = true;
}

static void post_message(lw_app_t *app, const uint8_t *message, size_t size)
{
    lw_mailbox_t *const mailbox = &app->mailbox;
    if (size < sizeof(lw_header_t) || size > sizeof mailbox->request) {
        return;
    }
    const uint8_t kind = message[offsetof(lw_header_t, kind)];
    /* A line that echoes returns our replies. Answering them would never end. */
    if (kind >= LW_FIRST_REPLY_KIND) {
        return;
    }
    if (app->is_connected && lw_is_streamed(kind) && kind != LW_KIND_STREAMED_CHUNK) {
        const bool accepts_frames = !LW_IS_STANDALONE && app->clock_mode != LW_CLOCK_MODE_LOCK_STEP;
        if (accepts_frames && kind == LW_KIND_SENSOR_FRAME && size == sizeof(lw_sensor_frame_message_t)) {
            post_sensor_frame(app, message);
        }
        mailbox->has_traffic = true;
    } else if (!mailbox->has_request) {
        memcpy(&mailbox->request, message, size);
        mailbox->request_size = size;
        atomic_signal_fence(memory_order_release);
        mailbox->has_request = true;
    }
}

bool lw_app_receive_byte(lw_app_t *app, uint8_t byte)
{
    const size_t size = lw_frame_receive(&app->receiver, byte);
    if (size > 0 && !lw_is_fault_injected(app, LW_FAULT_LINK)) {
        post_message(app, app->receiver.bytes, size);
    }
    return app->mailbox.has_request;
}

void lw_app_answer_request(lw_app_t *app)
{
    if (!lw_latch_request(app)) {
        return;
    }
    /* While the clock runs, a reply never waits for the queue. The PC repeats its request. */
    const bool may_wait = app->clock_mode == LW_CLOCK_MODE_LOCK_STEP;
    if (may_wait || lw_port_get_send_capacity(app->port) >= LW_FRAMED_SIZE(app->reply_size)) {
        lw_frame_send(app->port, &app->reply, app->reply_size);
    }
}

size_t lw_app_exchange_message(lw_app_t *app, const void *message, size_t size)
{
    post_message(app, message, size);
    return lw_latch_request(app) ? app->reply_size : 0u;
}
