/* The application: a design with its link and clock. In lock-step it runs a step for each request, and in real time and
 * standalone one in each period. No function here sleeps. */
#ifndef LW_APP_H
#define LW_APP_H

#include <stdbool.h>
#include <stddef.h>

#include "lw_design.h"
#include "lw_frame.h"
#include "lw_mailbox.h"
#include "lw_port.h"

#define LW_CHUNKS_PER_IMAGE ((LW_IMAGE_BYTES + LW_CHUNK_PIXELS - 1) / LW_CHUNK_PIXELS)

typedef enum {
    LW_CLOCK_MODE_LOCK_STEP,
    LW_CLOCK_MODE_WAITING, /* for the first sensor frame, which starts the clock */
    LW_CLOCK_MODE_RUNNING,
} lw_clock_mode_t;

/* The state of the step's clock. The counts wrap. */
typedef struct {
    uint32_t due_us;       /* while waiting, the time from the first sensor frame to the first step */
    uint32_t due_fraction; /* of a microsecond, in units of 2^-32 */
    uint32_t start_us;     /* of the running step, for the deadline's interrupt */
    uint32_t sample_us;
    uint32_t steps_since_traffic;
    uint16_t report_interval; /* in steps, or 0 for no reports */
    uint16_t frame_number;    /* of the last sensor frame that was latched */
    uint16_t missed_frame_count, overrun_count;
    bool has_new_samples; /* no step has used them yet */
    bool was_late;        /* the last step */
    volatile bool has_timer_expired; /* the fault output holds until a step has ended */
} lw_timing_t;

/* The caller owns it. All zero, with `port` set, is the state before the first connection. */
__extension__ typedef struct {
    lw_state_t design;
    const lw_port_t *port;
    lw_receiver_t receiver;
    lw_mailbox_t mailbox;
    /* The last reply, with which a repeated request is answered without executing it twice. */
    union {
        lw_header_t header;
        lw_welcome_message_t welcome;
        lw_result_message_t result;
        lw_value_message_t value;
        lw_state_message_t state;
    } reply;
    lw_timing_t timing;
    float samples[LW_SENSORS];
    float origins[LW_ODOMETERS];
    lw_camera_t camera;
    /* The image that is arriving, and how many of its chunks have. */
    uint8_t pixels[LW_CHUNKS_PER_IMAGE * LW_CHUNK_PIXELS];
    uint16_t image_number, chunk_count;
    uint16_t reply_size;
    uint8_t clock_mode;
    uint8_t injected_fault, injected_phase;
    bool is_injection_active; /* from its trigger until the supervisor detects it */
    bool is_connected;
    bool needs_link; /* a PC armed it */
    bool is_arming_pending; /* a standalone image will arm itself */
} lw_app_t;

/** Starts the application, disarmed.
 * @param app Zeroed.
 * @param port The hardware's functions. It must outlive `app`. */
void lw_app_start(lw_app_t *app, const lw_port_t *port);

/** Parses one received byte, and posts a complete message to the mailbox.
 * @param app The application.
 * @param byte The next byte of the link.
 * @return Whether a request waits. Call lw_app_answer_request then; a second request before that is dropped. */
bool lw_app_receive_byte(lw_app_t *app, uint8_t byte);

/** Executes the waiting request, and sends its reply. In lock-step this runs the steps.
 * @param app The application. */
void lw_app_answer_request(lw_app_t *app);

/** Executes an unframed message, for a port without a byte stream.
 * @param app The application.
 * @param message The message, of any alignment.
 * @param size Its length in bytes.
 * @return The length of the reply in `app->reply`, or 0 if there is none. */
size_t lw_app_exchange_message(lw_app_t *app, const void *message, size_t size);

/** Feeds the watchdog, and runs a step if one is due.
 * @param app The application. */
void lw_app_poll(lw_app_t *app);

/** Gives the time until which the caller may sleep if no byte arrives.
 * @param app The application.
 * @return The port's time in microseconds by which lw_app_poll must be called again. */
uint32_t lw_app_get_wakeup_time(const lw_app_t *app);

#endif
