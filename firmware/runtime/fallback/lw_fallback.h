/* Runs the fallback controller for the runtime. Only a design with a fallback has it. */
#ifndef LW_FALLBACK_H
#define LW_FALLBACK_H

#include "lw_runtime.h"

/* Starts the fallback on its first call, and passes it the design's current references, parameters and input bounds. */
void lw_prepare_fallback(lw_state_t *state);
void lw_run_fallback(lw_state_t *state, lw_step_t *step);
void lw_note_fallback_applied(lw_state_t *state);
uint32_t lw_get_fallback_iterations(const lw_state_t *state);

#endif
