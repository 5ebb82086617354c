/* The origins to which the odometers' measurements, references and estimates are relative. Each is a count of its
 * odometer's origin unit. Every message carries them, so a lost frame or a restart cannot desynchronise the ends. */
#include "lw_app_internal.h"

bool lw_set_origins(lw_app_t *app, const float *origins)
{
    float offsets[LW_ODOMETERS + 1];
    bool has_moved = false;
    for (int i = 0; i < LW_ODOMETERS; i++) {
        offsets[i] = (origins[i] - app->origins[i]) * lw_design.origin_units[i];
        has_moved = has_moved || offsets[i] != 0.0f;
    }
    if (!has_moved) {
        return true;
    }
    if (!lw_design.shift_origin(&app->design, offsets)) {
        return false;
    }
    for (int i = 0; i < LW_ODOMETERS; i++) {
        app->origins[i] = origins[i];
    }
    return true;
}

/* While the clock runs, app->samples may be waiting for its step, so the reference is converted instead. */
bool lw_set_reference_at_origins(lw_app_t *app, const lw_set_reference_message_t *request)
{
    float reference[LW_REFERENCES + 1] = {0};
    if (app->clock_mode != LW_CLOCK_MODE_RUNNING && !lw_set_origins(app, request->origins)) {
        return false;
    }
    for (int j = 0; j < LW_REFERENCES; j++) {
        reference[j] = request->reference[j];
        for (int i = 0; i < LW_ODOMETERS; i++) {
            const float gain = lw_design.reference_offsets[i * LW_REFERENCES + j];
            reference[j] += gain * (request->origins[i] - app->origins[i]) * lw_design.origin_units[i];
        }
    }
    return lw_design.set_reference(&app->design, request->steps_ahead, reference);
}
