/* A camera as a sensor: a network maps its images to some of the measurements. */
#ifndef LW_CAMERA_H
#define LW_CAMERA_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_sizes.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The caller owns it, and may read `values` and `started`. */
typedef struct {
    float workspace[LW_CAMERA_WORKSPACE]; /* shared by all layers */
    float network_state[LW_AT_LEAST_ONE(LW_CAMERA_STATES)];
    float values[LW_SEEN]; /* the measurements of the last lw_camera_read */
    uint32_t held_step_count;
    uint8_t image_stack[LW_PIXELS][LW_STACKED_IMAGES]; /* oldest first */
    uint8_t noisy_image_count;
    bool started; /* whether an image has arrived since lw_camera_init */
    bool has_pending_image;
    bool has_valid_image;
} lw_camera_t;

/**
 * Initialises or resets a camera: it has no image, and its network's recurrent state is zero.
 *
 * @param camera The camera's state, which the caller owns.
 */
void lw_camera_init(lw_camera_t *camera);

/**
 * Copies a new image into the camera, for the next lw_camera_read.
 *
 * @param camera An initialised camera.
 * @param pixels LW_PIXELS bytes: LW_IMAGE_ROWS rows from the top, each from the left, with 0 for black.
 */
void lw_camera_show(lw_camera_t *camera, const uint8_t *pixels);

/**
 * Runs the network if there is a new image, and writes the camera's measurements. Call it before each lw_step.
 * A black, blank, noise-only or frozen image counts as missing.
 *
 * @param camera An initialised camera.
 * @param measurements The design's measurements. Only the camera's entries are written, with NaN for a missing one.
 */
void lw_camera_read(lw_camera_t *camera, float *measurements);

#ifdef __cplusplus
}
#endif

#endif
