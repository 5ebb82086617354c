/* Generated from loopwright/protocol.py by `python -m loopwright.protocol`. Regenerate to change.
 * An array has length 0, and takes no bytes, where the design has no such signal. */
#ifndef LW_MESSAGES_H
#define LW_MESSAGES_H

#include <stdint.h>

#include "lw_design.h"

#define LW_PROTOCOL_VERSION 0x1db21c3du
#define LW_FIRST_REPLY_KIND 0x80
#define LW_CRC_BYTES 4u
#define LW_MAX_COBS_BLOCK_BYTES 254u
#define LW_CHUNK_PIXELS 64
#define LW_CHUNK_BYTES (LW_IMAGE_BYTES > 0 ? LW_CHUNK_PIXELS : 0)

typedef enum {
    LW_KIND_HELLO = 0x01,
    LW_KIND_STEP = 0x02,
    LW_KIND_STEP_WITH_REFERENCE = 0x03,
    LW_KIND_SET_REFERENCE = 0x04,
    LW_KIND_SET_PARAMETERS = 0x05,
    LW_KIND_SET_TUNABLE = 0x06,
    LW_KIND_GET_TUNABLE = 0x07,
    LW_KIND_GET_STATE = 0x08,
    LW_KIND_ARM = 0x09,
    LW_KIND_DISARM = 0x0a,
    LW_KIND_CLEAR = 0x0b,
    LW_KIND_START = 0x0c,
    LW_KIND_STOP = 0x0d,
    LW_KIND_INJECT = 0x0e,
    LW_KIND_IMAGE_CHUNK = 0x0f,
    LW_KIND_SENSOR_FRAME = 0x40,
    LW_KIND_HEARTBEAT = 0x41,
    LW_KIND_STREAMED_CHUNK = 0x42,
    LW_KIND_WELCOME = 0x81,
    LW_KIND_RESULT = 0x82,
    LW_KIND_ACK = 0x83,
    LW_KIND_ERROR = 0x84,
    LW_KIND_VALUE = 0x85,
    LW_KIND_STATE = 0x86,
    LW_KIND_REPORT = 0xc0,
    LW_KIND_NOT_CONNECTED = 0xc1,
} lw_kind_t;

typedef enum {
    LW_MODE_DISARMED = 0x00,
    LW_MODE_ARMED = 0x01,
    LW_MODE_FALLBACK = 0x02,
    LW_MODE_SAFE = 0x03,
} lw_mode_t;

typedef enum {
    LW_FAULT_NONE = 0x00,
    LW_FAULT_SENSOR = 0x01,
    LW_FAULT_SOLVER = 0x02,
    LW_FAULT_DEADLINE = 0x03,
    LW_FAULT_LINK = 0x04,
    LW_FAULT_ENVELOPE = 0x05,
    LW_FAULT_CPU = 0x06,
    LW_FAULT_WATCHDOG = 0x07,
} lw_fault_t;

typedef enum {
    LW_PHASE_SENSE = 0x00,
    LW_PHASE_CONTROL = 0x01,
    LW_PHASE_OUTPUT = 0x02,
} lw_phase_t;

typedef enum {
    LW_ERROR_NOT_CONNECTED = 0x01,
    LW_ERROR_MALFORMED = 0x02,
    LW_ERROR_BAD_VALUE = 0x03,
    LW_ERROR_FAULT_LATCHED = 0x04,
    LW_ERROR_WRONG_CLOCK_MODE = 0x05,
} lw_error_t;

typedef enum {
    LW_CLOCK_NANOSECONDS = 0x00,
    LW_CLOCK_CYCLES = 0x01,
    LW_CLOCK_INSTRUCTIONS = 0x02,
} lw_clock_t;

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_header_t;
_Static_assert(sizeof(lw_header_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t protocol_version;
    uint64_t design_hash;
} lw_hello_message_t;
_Static_assert(sizeof(lw_hello_message_t) == 1 + 1 + 2 + 4 + 8, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float origins[LW_ODOMETERS];
    float measurements[LW_MEASUREMENTS];
} lw_step_message_t;
_Static_assert(sizeof(lw_step_message_t) == 1 + 1 + 2 + 4 * LW_ODOMETERS + 4 * LW_MEASUREMENTS, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float origins[LW_ODOMETERS];
    float measurements[LW_MEASUREMENTS];
    uint32_t steps_ahead;
    float reference[LW_REFERENCES];
} lw_step_with_reference_message_t;
_Static_assert(sizeof(lw_step_with_reference_message_t) == 1 + 1 + 2 + 4 * LW_ODOMETERS + 4 * LW_MEASUREMENTS + 4 + 4 * LW_REFERENCES, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float origins[LW_ODOMETERS];
    uint32_t steps_ahead;
    float reference[LW_REFERENCES];
} lw_set_reference_message_t;
_Static_assert(sizeof(lw_set_reference_message_t) == 1 + 1 + 2 + 4 * LW_ODOMETERS + 4 + 4 * LW_REFERENCES, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float values[LW_PARAMETERS];
} lw_set_parameters_message_t;
_Static_assert(sizeof(lw_set_parameters_message_t) == 1 + 1 + 2 + 4 * LW_PARAMETERS, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t index;
    float value;
} lw_set_tunable_message_t;
_Static_assert(sizeof(lw_set_tunable_message_t) == 1 + 1 + 2 + 4 + 4, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t index;
} lw_get_tunable_message_t;
_Static_assert(sizeof(lw_get_tunable_message_t) == 1 + 1 + 2 + 4, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_get_state_message_t;
_Static_assert(sizeof(lw_get_state_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_arm_message_t;
_Static_assert(sizeof(lw_arm_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_disarm_message_t;
_Static_assert(sizeof(lw_disarm_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_clear_message_t;
_Static_assert(sizeof(lw_clear_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t offset_us;
    uint32_t report_interval;
} lw_start_message_t;
_Static_assert(sizeof(lw_start_message_t) == 1 + 1 + 2 + 4 + 4, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_stop_message_t;
_Static_assert(sizeof(lw_stop_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint8_t fault;
    uint8_t phase;
} lw_inject_message_t;
_Static_assert(sizeof(lw_inject_message_t) == 1 + 1 + 2 + 1 + 1, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint16_t image_number;
    uint16_t chunk_index;
    uint8_t pixels[LW_CHUNK_BYTES];
} lw_image_chunk_message_t;
_Static_assert(sizeof(lw_image_chunk_message_t) == 1 + 1 + 2 + 2 + 2 + 1 * LW_CHUNK_BYTES, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float origins[LW_ODOMETERS];
    float measurements[LW_MEASUREMENTS];
    uint32_t steps_ahead;
    float reference[LW_REFERENCES];
} lw_sensor_frame_message_t;
_Static_assert(sizeof(lw_sensor_frame_message_t) == 1 + 1 + 2 + 4 * LW_ODOMETERS + 4 * LW_MEASUREMENTS + 4 + 4 * LW_REFERENCES, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_heartbeat_message_t;
_Static_assert(sizeof(lw_heartbeat_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint16_t image_number;
    uint16_t chunk_index;
    uint8_t pixels[LW_CHUNK_BYTES];
} lw_streamed_chunk_message_t;
_Static_assert(sizeof(lw_streamed_chunk_message_t) == 1 + 1 + 2 + 2 + 2 + 1 * LW_CHUNK_BYTES, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t protocol_version;
    uint64_t design_hash;
    char board_name[24];
} lw_welcome_message_t;
_Static_assert(sizeof(lw_welcome_message_t) == 1 + 1 + 2 + 4 + 8 + 1 * 24, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t ticks;
    uint16_t iterations;
    uint8_t mode;
    uint8_t fault;
    float inputs[LW_INPUTS];
    float estimate[LW_ESTIMATES];
    float camera_measurements[LW_CAMERA_MEASUREMENTS];
} lw_result_message_t;
_Static_assert(sizeof(lw_result_message_t) == 1 + 1 + 2 + 4 + 2 + 1 + 1 + 4 * LW_INPUTS + 4 * LW_ESTIMATES + 4 * LW_CAMERA_MEASUREMENTS, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_ack_message_t;
_Static_assert(sizeof(lw_ack_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_error_message_t;
_Static_assert(sizeof(lw_error_message_t) == 1 + 1 + 2, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    float value;
} lw_value_message_t;
_Static_assert(sizeof(lw_value_message_t) == 1 + 1 + 2 + 4, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t step;
    uint16_t fault_signal_index;
    uint8_t mode;
    uint8_t fault;
} lw_state_message_t;
_Static_assert(sizeof(lw_state_message_t) == 1 + 1 + 2 + 4 + 2 + 1 + 1, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
    uint32_t step;
    uint32_t time_us;
    uint32_t age_us;
    uint32_t busy_us;
    uint16_t lost_frames;
    uint16_t missed_frames;
    uint16_t overruns;
    uint16_t overflows;
    uint32_t ticks;
    uint16_t iterations;
    uint8_t mode;
    uint8_t fault;
    float inputs[LW_INPUTS];
    float estimate[LW_ESTIMATES];
    float camera_measurements[LW_CAMERA_MEASUREMENTS];
    float telemetry[LW_TELEMETRY_VALUES];
    float origins[LW_ODOMETERS];
} lw_report_message_t;
_Static_assert(sizeof(lw_report_message_t) == 1 + 1 + 2 + 4 + 4 + 4 + 4 + 2 + 2 + 2 + 2 + 4 + 2 + 1 + 1 + 4 * LW_INPUTS + 4 * LW_ESTIMATES + 4 * LW_CAMERA_MEASUREMENTS + 4 * LW_TELEMETRY_VALUES + 4 * LW_ODOMETERS, "padding");

__extension__ typedef struct {
    uint8_t kind;
    uint8_t code;
    uint16_t sequence;
} lw_not_connected_message_t;
_Static_assert(sizeof(lw_not_connected_message_t) == 1 + 1 + 2, "padding");

typedef union {
    lw_header_t header;
    lw_hello_message_t hello;
    lw_step_message_t step;
    lw_step_with_reference_message_t step_with_reference;
    lw_set_reference_message_t set_reference;
    lw_set_parameters_message_t set_parameters;
    lw_set_tunable_message_t set_tunable;
    lw_get_tunable_message_t get_tunable;
    lw_get_state_message_t get_state;
    lw_arm_message_t arm;
    lw_disarm_message_t disarm;
    lw_clear_message_t clear;
    lw_start_message_t start;
    lw_stop_message_t stop;
    lw_inject_message_t inject;
    lw_image_chunk_message_t image_chunk;
    lw_sensor_frame_message_t sensor_frame;
    lw_heartbeat_message_t heartbeat;
    lw_streamed_chunk_message_t streamed_chunk;
} lw_request_t;

typedef union {
    lw_header_t header;
    lw_welcome_message_t welcome;
    lw_result_message_t result;
    lw_ack_message_t ack;
    lw_error_message_t error;
    lw_value_message_t value;
    lw_state_message_t state;
    lw_report_message_t report;
    lw_not_connected_message_t not_connected;
} lw_reply_t;

#endif
