/* Queues between the UART's interrupt and the application. */
#include "core.h"

/* Two of the longest message, each with its CRC, its COBS codes and its zeros. */
#define QUEUE_BYTES(message) (2u * (sizeof(message) + sizeof(message) / LW_MAX_COBS_BLOCK_BYTES + 8u) + 1u)
/* And a whole image, framed chunk by chunk, which may arrive during one step. */
#define IMAGE_QUEUE_BYTES (LW_IMAGE_BYTES + LW_IMAGE_BYTES / 4u)
#define BYTE_US (10000000u / LW_BAUD + 1u)
#define STALL_US (20u * BYTE_US + 100000u) /* an emulator's line stalls whenever the PC is busy */

/* Each index has one writer. One entry stays unused, to distinguish a full queue from an empty one. */
static volatile struct {
    uint32_t input_head, input_tail, output_head, output_tail, overflow_count;
    bool is_stalled; /* the last wait for capacity timed out */
    uint8_t input[QUEUE_BYTES(lw_request_t) + 32u + IMAGE_QUEUE_BYTES], output[QUEUE_BYTES(lw_reply_t)];
} link;

static uint32_t get_next_index(uint32_t index, uint32_t size)
{
    return index + 1u < size ? index + 1u : 0u;
}

void lw_link_lost(void)
{
    link.overflow_count++;
}

void lw_link_hold(void)
{
    NVIC_ICER(LW_UART_IRQ) = NVIC_BIT(LW_UART_IRQ);
    NVIC_ICER(LW_UART_SEND_IRQ) = NVIC_BIT(LW_UART_SEND_IRQ);
    lw_insert_barrier();
}

void lw_link_resume(void)
{
    NVIC_ISER(LW_UART_IRQ) = NVIC_BIT(LW_UART_IRQ);
    NVIC_ISER(LW_UART_SEND_IRQ) = NVIC_BIT(LW_UART_SEND_IRQ);
}

static void transmit_bytes(void)
{
    const uint32_t mask = lw_mask_interrupts();
    lw_uart_want_room(true);
    while (link.output_tail != link.output_head && lw_uart_put(link.output[link.output_tail])) {
        link.output_tail = get_next_index(link.output_tail, sizeof link.output);
        link.is_stalled = false;
    }
    lw_uart_want_room(link.output_tail != link.output_head);
    lw_restore_interrupts(mask);
}

/* With the queue full, the byte waits in the UART. Any that the UART then loses fail their frame's CRC. */
void lw_handle_link_interrupt(void)
{
    if (link.output_tail != link.output_head) {
        transmit_bytes();
    }
    for (uint8_t byte; get_next_index(link.input_head, sizeof link.input) != link.input_tail;) {
        if (!lw_uart_take(&byte)) {
            return;
        }
        link.input[link.input_head] = byte;
        link.input_head = get_next_index(link.input_head, sizeof link.input);
    }
    lw_link_hold();
    NVIC_ISPR(LW_UART_IRQ) = NVIC_BIT(LW_UART_IRQ);
}

bool lw_link_has_byte(void)
{
    return link.input_tail != link.input_head;
}

bool lw_board_receive_byte(uint8_t *byte)
{
    if (!lw_link_has_byte()) {
        lw_link_resume();
        return false;
    }
    const uint32_t mask = lw_mask_interrupts();
    const bool was_full = get_next_index(link.input_head, sizeof link.input) == link.input_tail;
    *byte = link.input[link.input_tail];
    link.input_tail = get_next_index(link.input_tail, sizeof link.input);
    if (was_full) {
        lw_link_resume();
    }
    lw_restore_interrupts(mask);
    return true;
}

size_t lw_board_get_send_capacity(void)
{
    const uint32_t tail = link.output_tail;
    const uint32_t head = link.output_head;
    return (tail > head ? 0u : sizeof link.output) + tail - head - 1u;
}

/* Polls, so that it also works in a fault handler. */
static bool wait_for_capacity(size_t bytes)
{
    while (lw_board_get_send_capacity() < bytes && !link.is_stalled) {
        const size_t capacity = lw_board_get_send_capacity();
        const uint32_t timeout_us = lw_board_microseconds() + STALL_US;
        while (lw_board_get_send_capacity() == capacity && capacity < bytes && !link.is_stalled) {
            link.is_stalled = lw_board_reached(timeout_us);
            transmit_bytes();
        }
    }
    return lw_board_get_send_capacity() >= bytes;
}

void lw_board_send_byte(uint8_t byte)
{
    if (link.output_tail == link.output_head && lw_uart_put(byte)) {
        return;
    }
    if (wait_for_capacity(1)) {
        link.output[link.output_head] = byte;
        link.output_head = get_next_index(link.output_head, sizeof link.output);
        transmit_bytes();
    } else {
        const uint32_t mask = lw_mask_interrupts();
        lw_link_lost();
        lw_restore_interrupts(mask);
    }
}

void lw_link_drain(void)
{
    (void)wait_for_capacity(sizeof link.output - 1u);
    /* Two more bytes are in the UART. */
    for (const uint32_t end_us = lw_board_microseconds() + 3u * BYTE_US; !lw_board_reached(end_us);) {
    }
}

uint32_t lw_board_get_overflow_count(void)
{
    return link.overflow_count;
}
