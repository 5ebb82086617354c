#include "lw_frame.h"

/* The CRC-32 of any message followed by its own CRC-32. */
#define CRC_RESIDUE 0x2144df1cu

/* The CRC-32 of zlib and Ethernet, four bits at a time. */
static uint32_t compute_crc32(const uint8_t *bytes, size_t size)
{
    static const uint32_t table[16] = {
        0x00000000u, 0x1db71064u, 0x3b6e20c8u, 0x26d930acu, 0x76dc4190u, 0x6b6b51f4u, 0x4db26158u, 0x5005713cu,
        0xedb88320u, 0xf00f9344u, 0xd6d6a3e8u, 0xcb61b38cu, 0x9b64c2b0u, 0x86d3d2d4u, 0xa00ae278u, 0xbdbdf21cu,
    };
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        crc = (crc >> 4) ^ table[crc & 15u];
        crc = (crc >> 4) ^ table[crc & 15u];
    }
    return ~crc;
}

static void store_byte(lw_receiver_t *receiver, uint8_t byte)
{
    if (receiver->size < sizeof receiver->bytes) {
        receiver->bytes[receiver->size++] = byte;
    } else {
        receiver->has_overflowed = true;
    }
}

size_t lw_frame_receive(lw_receiver_t *receiver, uint8_t byte)
{
    if (byte == 0) {
        const size_t size = receiver->size;
        const bool is_complete = !receiver->has_overflowed && receiver->remaining_block_bytes == 0;
        receiver->size = 0;
        receiver->remaining_block_bytes = 0;
        receiver->is_zero_pending = false;
        receiver->has_overflowed = false;
        const bool is_valid = is_complete && size > LW_CRC_BYTES && compute_crc32(receiver->bytes, size) == CRC_RESIDUE;
        return is_valid ? size - LW_CRC_BYTES : 0;
    }
    if (receiver->remaining_block_bytes > 0) {
        store_byte(receiver, byte);
        receiver->remaining_block_bytes--;
    } else {
        if (receiver->is_zero_pending) {
            store_byte(receiver, 0);
        }
        receiver->remaining_block_bytes = (uint8_t)(byte - 1u);
        receiver->is_zero_pending = receiver->remaining_block_bytes < LW_MAX_COBS_BLOCK_BYTES;
    }
    return 0;
}

/* A message followed by its CRC, without a copy. */
typedef struct {
    const uint8_t *message;
    size_t size;
    uint32_t crc;
} payload_t;

static uint8_t get_payload_byte(const payload_t *payload, size_t index)
{
    return index < payload->size ? payload->message[index] : (uint8_t)(payload->crc >> (8u * (index - payload->size)));
}

static void send_byte(const lw_port_t *port, uint8_t byte)
{
    lw_port_send_bytes(port, &byte, 1);
}

static void send_block(const lw_port_t *port, const payload_t *payload, size_t start, size_t end)
{
    const size_t message_end = end < payload->size ? end : payload->size;
    size_t index = start;
    send_byte(port, (uint8_t)(end - start + 1u));
    if (index < message_end) {
        lw_port_send_bytes(port, payload->message + index, message_end - index);
        index = message_end;
    }
    for (; index < end; index++) {
        send_byte(port, get_payload_byte(payload, index));
    }
}

void lw_frame_send(const lw_port_t *port, const void *message, size_t size)
{
    const payload_t payload = {message, size, compute_crc32(message, size)};
    const size_t total_size = size + LW_CRC_BYTES;
    for (size_t start = 0; start <= total_size;) {
        size_t end = start;
        while (end - start < LW_MAX_COBS_BLOCK_BYTES && end < total_size && get_payload_byte(&payload, end) != 0) {
            end++;
        }
        send_block(port, &payload, start, end);
        /* A short block also encodes the zero after it. */
        start = end - start < LW_MAX_COBS_BLOCK_BYTES ? end + 1u : end;
    }
    send_byte(port, 0);
}
