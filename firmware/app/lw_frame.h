/* Frames on a byte stream: COBS(message, CRC-32), then a zero. */
#ifndef LW_FRAME_H
#define LW_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lw_messages.h"
#include "lw_port.h"

/* The maximum number of bytes that a message takes on the wire. */
#define LW_FRAMED_SIZE(size) ((size) + LW_CRC_BYTES + ((size) + LW_CRC_BYTES) / LW_MAX_COBS_BLOCK_BYTES + 2u)

/* All zero is the state between frames. */
typedef struct {
    uint8_t bytes[sizeof(lw_request_t) + LW_CRC_BYTES];
    size_t size;
    uint8_t remaining_block_bytes; /* until the next COBS code */
    bool is_zero_pending;          /* the current block ends in a zero, unless it is the last */
    bool has_overflowed;
} lw_receiver_t;

/* Decodes one byte. If that ends a valid frame, returns the size of the message in receiver->bytes, and otherwise 0. */
size_t lw_frame_receive(lw_receiver_t *receiver, uint8_t byte);

void lw_frame_send(const lw_port_t *port, const void *message, size_t size);

#endif
