#include "lw_camera.h"

#include <string.h>

#include "lw_camera_network.h"
#include "lw_image_check.h"

static void camera_clear_values(lw_camera_t *camera) { lw_nn_fill_array(camera->values, LW_SEEN, NAN); }

void lw_camera_init(lw_camera_t *camera)
{
    lw_nn_fill_array(camera->network_state, LW_CAMERA_STATES, 0.0f);
    memset(camera->image_stack, 0, sizeof camera->image_stack);
    camera_clear_values(camera);
    camera->held_step_count = 0;
    camera->noisy_image_count = 0;
    camera->started = false;
    camera->has_pending_image = false;
    camera->has_valid_image = false;
}

static bool camera_check_image(lw_camera_t *camera, const uint8_t *pixels)
{
    const uint8_t *const stack = (const uint8_t *)camera->image_stack;
    const lw_image_sums_t sums = lw_sum_image(pixels, stack + LW_STACKED_IMAGES - 1);
    return lw_is_within_limits(&sums, &lw_image_limits) && !lw_detect_frozen_image(&sums, &camera->noisy_image_count);
}

/* Moves the pending image from the workspace to the stack, and returns whether it is valid. The first valid image fills
 * the whole stack. An invalid one reaches neither the stack nor the network's state. */
static bool camera_push_image(lw_camera_t *camera)
{
    const uint8_t *const pixels = (const uint8_t *)camera->workspace;
    if (LW_CHECK_IMAGES && !camera_check_image(camera, pixels)) {
        return false;
    }
    const bool has_history = camera->has_valid_image;
    LW_UNROLL(4)
    for (int i = 0; i < LW_PIXELS; i++) {
        for (int k = 0; k < LW_STACKED_IMAGES; k++) {
            const bool is_shifted = has_history && k + 1 < LW_STACKED_IMAGES;
            camera->image_stack[i][k] = is_shifted ? camera->image_stack[i][k + 1] : pixels[i];
        }
    }
    camera->has_valid_image = true;
    return true;
}

/* The image is kept in the workspace, which is idle between reads, so that its check is timed as part of the step. */
void lw_camera_show(lw_camera_t *camera, const uint8_t *pixels)
{
    if (camera->has_pending_image) {
        (void)camera_push_image(camera);
    }
    memcpy(camera->workspace, pixels, LW_PIXELS);
    camera->started = true;
    camera->has_pending_image = true;
}

static void camera_run_inference(lw_camera_t *camera)
{
    const uint8_t *const bytes = (const uint8_t *)camera->image_stack;
    float readings[LW_SEEN + 1]; /* the last is nonzero if the others are valid */
    LW_UNROLL(4)
    for (int i = 0; i < LW_PIXELS * LW_STACKED_IMAGES; i++) {
        camera->workspace[i] = (float)bytes[i] * (1.0f / 255.0f);
    }
    lw_convert_image_outputs(lw_nn_evaluate_image(camera->workspace, camera->network_state), readings);
    for (int i = 0; i < LW_SEEN; i++) {
        camera->values[i] = readings[LW_SEEN] != 0.0f && lw_is_finite(readings[i]) ? readings[i] : NAN;
    }
}

void lw_camera_read(lw_camera_t *camera, float *measurements)
{
    const bool has_new_image = camera->has_pending_image && camera_push_image(camera);
    camera->has_pending_image = false;
    if (has_new_image) {
        camera_run_inference(camera);
        camera->held_step_count = 0;
    } else if (camera->held_step_count != LW_CAMERA_HOLD_STEPS) {
        camera->held_step_count++;
    } else {
        camera_clear_values(camera);
    }
    for (int i = 0; i < LW_SEEN; i++) {
        measurements[lw_camera_measurement_indices[i]] = camera->values[i];
    }
}
