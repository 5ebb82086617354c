/* Assembles images from the link's chunks, and passes them to the design's camera. */
#include "lw_app_internal.h"

bool lw_store_chunk(lw_app_t *app, uint16_t image_number, uint16_t chunk_index, const uint8_t *pixels)
{
    const int index = chunk_index;
    const bool is_next = image_number == app->image_number && index == app->chunk_count && index < LW_CHUNKS_PER_IMAGE;
    if (index > 0 && !is_next) {
        app->chunk_count = 0;
        return false;
    }
    for (int i = 0; i < LW_CHUNK_BYTES; i++) {
        app->pixels[index * LW_CHUNK_BYTES + i] = pixels[i];
    }
    app->image_number = image_number;
    app->chunk_count = (uint16_t)(index + 1);
    return true;
}

void lw_latch_image(lw_app_t *app)
{
    if (LW_IMAGE_BYTES > 0 && app->chunk_count == LW_CHUNKS_PER_IMAGE) {
        lw_design.set_image(&app->camera, app->pixels);
        app->chunk_count = 0;
    }
}

/* Until the first image, the PC's values for the camera's measurements are used. That is how a log is replayed. */
void lw_run_camera(lw_app_t *app, lw_period_t *period)
{
    if (LW_IMAGE_BYTES == 0) {
        return;
    }
    const uint32_t start = lw_port_start_stopwatch(app->port);
    if (app->camera.started) {
        lw_design.read_camera(&app->camera, app->samples);
    }
    period->ticks = lw_port_stop_stopwatch(start, app->port);
}
