/* Feeds the application bytes, messages and time, and aborts if it is ever unsafe or unresponsive.
 * libFuzzer drives it (see docs/internals/firmware.md); with -DSEEDED it generates the inputs. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake/lw_fake.h"
#include "lw_board_port.h"

#define STATUS_CAPPED 1

static lw_app_t app;
static lw_port_t port;
static unsigned long polls_in_mode[4], usable_solves;

static void poll_app(void)
{
    const lw_supervisor_t *const supervisor = &app.design.supervisor;
    lw_fake_board.output_size = 0;
    lw_board_run_app(&app);
    polls_in_mode[supervisor->mode]++;
    assert(!lw_fake_has_watchdog_expired());
    assert(supervisor->mode != LW_MODE_ARMED || supervisor->fault == LW_FAULT_NONE);
    assert(supervisor->mode < LW_MODE_FALLBACK || supervisor->fault != LW_FAULT_NONE);
    for (int i = 0; i < LW_INPUTS; i++) {
        const float *const range = supervisor->config->output_ranges[i];
        assert(supervisor->outputs[i] >= range[0] && supervisor->outputs[i] <= range[1]);
        assert(supervisor->mode == LW_MODE_ARMED || supervisor->mode == LW_MODE_FALLBACK ||
               supervisor->outputs[i] == supervisor->config->fault_output[i]);
    }
#ifdef LW_STANDALONE
    assert(lw_fake_motor.is_enabled == (supervisor->mode != LW_MODE_DISARMED));
#endif
}

static void feed_bytes(const uint8_t *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += 8) {
        lw_fake_board.input_index = 0;
        lw_fake_board.input_size = size - offset < 8 ? (uint32_t)(size - offset) : 8u;
        memcpy(lw_fake_board.input, bytes + offset, lw_fake_board.input_size);
        poll_app();
    }
}

static void send_message(const void *message, size_t size)
{
    uint8_t frame[LW_FAKE_LINK_BYTES];
    lw_fake_board.output_size = 0;
    lw_board_send_byte(0);
    lw_frame_send(&port, message, size);
    memcpy(frame, lw_fake_board.output, lw_fake_board.output_size);
    feed_bytes(frame, lw_fake_board.output_size);
    const bool is_result = app.reply.header.kind == LW_KIND_RESULT;
    usable_solves += is_result && app.reply.header.code <= STATUS_CAPPED;
}

static void send_hello(void)
{
    const lw_hello_message_t hello = {LW_KIND_HELLO, 0, 0x1234, LW_PROTOCOL_VERSION, lw_design.hash};
    send_message(&hello, sizeof hello);
}

#define SIZED(kind, name) {LW_KIND_##kind, sizeof(lw_##name##_message_t)}
static const struct {
    uint8_t kind;
    size_t size;
} formats[] = {
    SIZED(STEP, step), SIZED(STEP_WITH_REFERENCE, step_with_reference), SIZED(SENSOR_FRAME, sensor_frame),
    SIZED(ARM, arm), SIZED(CLEAR, clear), SIZED(SET_REFERENCE, set_reference),
    SIZED(SET_PARAMETERS, set_parameters), SIZED(SET_TUNABLE, set_tunable), SIZED(GET_TUNABLE, get_tunable),
    SIZED(GET_STATE, get_state), SIZED(DISARM, disarm), SIZED(START, start), SIZED(STOP, stop),
    SIZED(INJECT, inject), SIZED(HEARTBEAT, heartbeat),
};
#define FORMAT_COUNT (sizeof formats / sizeof formats[0])
enum { RAW = FORMAT_COUNT, ANY_MESSAGE, WAIT, MOTOR, HELLO, ACTION_COUNT };
#define RECORD_BYTES (1u + sizeof(lw_request_t) + 8u)

/* The input is records, each an action and its bytes. Most get a valid CRC and sequence number, to reach further. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    memset(&app, 0, sizeof app);
    lw_fake_board = (lw_fake_board_t){.microseconds = UINT32_MAX - 20u * lw_design.period_us};
    port = lw_board_port;
    port.get_reset_cause = NULL; /* so that an injected crash does not end this process */
    lw_app_start(&app, &port);
    send_hello();
    for (; size >= RECORD_BYTES; data += RECORD_BYTES, size -= RECORD_BYTES) {
        const unsigned action = data[0] % ACTION_COUNT;
        const size_t length = data[1] % (RECORD_BYTES - 1u);
        const uint8_t fault = app.design.supervisor.fault;
        lw_request_t request;
        memcpy(&request, data + 1, sizeof request);
        if (action < FORMAT_COUNT) {
            const bool is_frame = formats[action].kind == LW_KIND_SENSOR_FRAME;
            const uint16_t last = is_frame ? app.mailbox.frame_number : app.reply.header.sequence;
            request.header = (lw_header_t){formats[action].kind, 0, (uint16_t)(last + 1u)};
            send_message(&request, formats[action].size);
            const bool has_restarted = !app.is_connected;
            assert(fault == LW_FAULT_NONE || app.design.supervisor.fault == fault || has_restarted ||
                   request.header.kind == LW_KIND_CLEAR);
        } else if (action == RAW) {
            feed_bytes(data + 2, length);
        } else if (action == ANY_MESSAGE) {
            send_message(data + 2, length);
        } else if (action == WAIT) {
            for (unsigned i = 0; i <= data[1] % 64u; i++) {
                poll_app();
            }
        } else if (action == MOTOR) {
            lw_fake_motor.count += (uint32_t)(int8_t)data[1] << data[2] % 9u;
            lw_fake_motor.sample = data[3] == 255 ? NAN : (float)data[3] / 254.0f;
        } else {
            send_hello();
        }
    }
    /* An injected_fault loss of the link lasts until its timeout. */
    while (app.injected_fault == LW_FAULT_LINK && app.clock_mode == LW_CLOCK_MODE_RUNNING) {
        poll_app();
    }
    app.injected_fault = LW_FAULT_NONE;
    app.reply.header.kind = 0;
    send_hello();
    assert(app.reply.header.kind == LW_KIND_WELCOME && app.is_connected);
    return 0;
}

#ifdef SEEDED
static uint32_t draw_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

/* Mostly numbers that a plant could give, or small integers, and sometimes arbitrary bits. */
static uint32_t draw_word(bool is_integer)
{
    const float typical = (float)(draw_random() % 4001u) / 1000.0f - 2.0f;
    uint32_t bits;
    memcpy(&bits, &typical, sizeof bits);
    if (draw_random() % 12u == 0) {
        return draw_random();
    }
    return is_integer || draw_random() % 4u == 0 ? draw_random() % 8u | (draw_random() % 4u == 0) << 8 : bits;
}

int main(int count, char **arguments)
{
    static uint8_t input[200 * RECORD_BYTES];
    for (int runs = count > 1 ? atoi(arguments[1]) : 1; runs > 0; runs--) {
        for (uint8_t *record = input; record < input + sizeof input; record += RECORD_BYTES) {
            record[0] = (uint8_t)(draw_random() % 2u ? draw_random() % 5u : draw_random() % ACTION_COUNT);
            const bool is_integer =
                record[0] < FORMAT_COUNT && formats[record[0]].kind >= LW_KIND_START && record[0] > 2;
            for (size_t offset = 1; offset + 4 <= RECORD_BYTES; offset += 4) {
                const uint32_t value = offset == 1 ? draw_random() : draw_word(is_integer);
                memcpy(record + offset, &value, sizeof value);
            }
        }
        LLVMFuzzerTestOneInput(input, sizeof input);
    }
    printf("%lu %lu %lu %lu %lu\n", usable_solves, polls_in_mode[0], polls_in_mode[1], polls_in_mode[2],
           polls_in_mode[3]);
    return 0;
}
#endif
