/* The only memory that the link writes and the control side reads.
 *
 * The link posts messages here and never touches the design. The control side latches them between steps, so a step's
 * arrays do not change under it. Each flag is set by the link, after its data, and cleared by the control side. */
#ifndef LW_MAILBOX_H
#define LW_MAILBOX_H

#include <stdbool.h>
#include <stddef.h>

#include "lw_messages.h"

typedef struct {
    lw_sensor_frame_message_t message;
    uint32_t arrival_us;
} lw_sensor_frame_t;

typedef struct {
    /* The link writes the back buffer and then swaps the two, so the newest frame is complete at every tick. */
    lw_sensor_frame_t frames[2];
    volatile uint8_t front_index;
    volatile bool has_frame;
    uint16_t frame_number;     /* of the newest frame */
    uint16_t lost_frame_count; /* wraps */

    /* The PC has one request outstanding, and repeats one that finds this buffer occupied. */
    lw_request_t request;
    size_t request_size;
    volatile bool has_request;

    volatile bool has_traffic; /* the connected PC has sent a message since the last latch */
} lw_mailbox_t;

#endif
