/* The one struct through which the application uses a design.
 *
 * A design's generated lw_design.h defines the array lengths and the state's types, includes this file, and defines the
 * constant `lw_design`. The compiler therefore calls its functions directly, and drops the code of absent ones. */
#ifndef LW_DESIGN_INTERFACE_H
#define LW_DESIGN_INTERFACE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef LW_STANDALONE
#define LW_IS_STANDALONE true
#else
#define LW_IS_STANDALONE false
#endif

_Static_assert(!LW_IS_STANDALONE || LW_WIRED_SENSORS > 0,
               "The design does not specify its motor's wiring. Pass standalone=lw.Standalone(...).");

/* A standalone image also reads the sensors that only the supervisor uses. It reports them, and then its references. */
#define LW_SENSORS (LW_IS_STANDALONE ? LW_WIRED_SENSORS : LW_MEASUREMENTS)
#define LW_TELEMETRY_VALUES (LW_IS_STANDALONE ? LW_SENSORS + LW_REFERENCES : 0)

/* How a standalone image converts between its motor's pins and the design's signals. An index is -1 if unused. */
typedef struct {
    int speed_index, angle_index, current_index; /* among the sensors */
    int32_t encoder_sign;                        /* 0 without an encoder */
    float speed_per_count, speed_filter_gain;
    /* The angle is counted in turns and subdivisions. Behind a gear, a turn is not one of the encoder. */
    float angle_per_turn;
    int32_t subdivisions_per_turn, subdivisions_per_count;
    int32_t max_turns; /* from the origin, before that moves */
    bool is_angle_wrapped, is_angle_odometer;
    float current_per_sample, zero_current_sample;
    float duty_per_input;
    bool arms_automatically;
    uint32_t arming_step;
    const float *initial_reference;
} lw_wiring_t;

typedef struct {
    uint64_t hash;
    uint32_t period_us, period_fraction; /* the period is period_us + period_fraction / 2^32 microseconds */
    uint32_t preview_steps, link_timeout_steps;
    bool is_supervised;
    lw_wiring_t wiring;

    /* The library's public functions, which NAME_controller.h documents. */
    void (*init_runtime)(lw_state_t *state, const lw_design_port_t *port);
    bool (*set_reference)(lw_state_t *state, uint32_t steps_ahead, const float *values);
    const float *(*get_reference)(const lw_state_t *state);
    bool (*set_parameters)(lw_state_t *state, const float *values);
    bool (*set_tunable)(lw_state_t *state, uint32_t index, float value);
    float (*get_tunable)(const lw_state_t *state, uint32_t index);
    const float *(*get_estimate)(const lw_state_t *state);
    uint32_t (*get_iterations)(const lw_state_t *state);
    const float *(*get_fault_output)(void);
    bool (*arm)(lw_state_t *state);
    void (*disarm)(lw_state_t *state);
    void (*clear_fault)(lw_state_t *state);
    void (*trip)(lw_state_t *state, lw_design_fault_t fault);
    void (*note_applied)(lw_state_t *state, const float *inputs);

    /* The phases of a step, from NAME_runtime.h, and the supervisor's stop. */
    void (*begin_step)(lw_state_t *state, lw_step_t *step);
    bool (*select_controller)(lw_state_t *state, lw_step_t *step);
    void (*compute_feedback)(lw_state_t *state, lw_step_t *step);
    void (*apply_feedback)(lw_state_t *state, lw_step_t *step);
    void (*end_step)(lw_state_t *state, const lw_step_t *step);
    void (*stop_supervisor)(lw_supervisor_t *supervisor, lw_design_fault_t fault, uint16_t signal_index);

    /* NULL without odometers. `reference_offsets` has a row of LW_REFERENCES for each odometer. */
    bool (*shift_origin)(lw_state_t *state, const float *offsets);
    const float *origin_units, *reference_offsets;

    /* NULL without a camera. */
    void (*init_camera)(lw_camera_t *camera);
    void (*set_image)(lw_camera_t *camera, const uint8_t *pixels);
    void (*read_camera)(lw_camera_t *camera, float *measurements);
} lw_design_t;

#endif
