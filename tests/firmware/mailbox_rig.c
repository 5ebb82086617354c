/* Real time on a port that has only a clock and send_bytes. Prints the reference and the output after each event. */
#include <stdio.h>

#include "lw_app.h"

static lw_app_t app;
static uint32_t now_us;
static size_t sent_byte_count;

static uint32_t get_time_us(void) { return now_us; }

static void count_bytes(const uint8_t *bytes, size_t count)
{
    (void)bytes;
    sent_byte_count += count;
}

static void receive_bytes(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        (void)lw_app_receive_byte(&app, bytes[i]);
    }
}

static void post_message(const void *message, size_t size)
{
    static const lw_port_t pc = {.send_bytes = receive_bytes};
    lw_frame_send(&pc, message, size);
}

static void send_request(const void *message, size_t size)
{
    post_message(message, size);
    lw_app_answer_request(&app);
}

static void post_frame(uint16_t number, float measurement, float reference)
{
    const lw_sensor_frame_message_t frame = {
        .kind = LW_KIND_SENSOR_FRAME, .sequence = number, .measurements = {measurement}, .reference = {reference}};
    post_message(&frame, sizeof frame);
}

static void post_reference(uint16_t sequence, float reference)
{
    const lw_set_reference_message_t request = {
        .kind = LW_KIND_SET_REFERENCE, .sequence = sequence, .reference = {reference}};
    post_message(&request, sizeof request);
}

static void print_event(const char *name)
{
    const float reference = lw_design.get_reference(&app.design)[0];
    printf("%s %g %g\n", name, (double)reference, (double)app.design.supervisor.outputs[0]);
}

int main(void)
{
    static const lw_port_t port = {.name = "minimal", .get_time_us = get_time_us, .send_bytes = count_bytes};
    const lw_hello_message_t hello = {LW_KIND_HELLO, 0, 0, LW_PROTOCOL_VERSION, lw_design.hash};
    const lw_header_t arm = {LW_KIND_ARM, 0, 1};
    const lw_start_message_t start = {LW_KIND_START, 0, 2, .offset_us = 0, .report_interval = 1};
    lw_app_start(&app, &port);
    send_request(&hello, sizeof hello);
    send_request(&arm, sizeof arm);
    send_request(&start, sizeof start);
    post_frame(0, 0.0f, 1.0f);
    lw_app_poll(&app);
    print_event("first_tick");

    post_frame(1, 1.0f, 2.0f);
    post_frame(2, 0.5f, 3.0f);
    lw_app_poll(&app);
    print_event("between_ticks");
    now_us += lw_design.period_us;
    lw_app_poll(&app);
    print_event("second_tick");

    post_frame(3, 0.0f, 4.0f);
    post_reference(3, 5.0f);
    post_reference(4, 6.0f);
    print_event("request_posted");
    lw_app_answer_request(&app);
    now_us += lw_design.period_us;
    lw_app_poll(&app);
    print_event("third_tick");
    return sent_byte_count == 0;
}
