/* The application's port for any board that implements lw_board.h, and that board's main loop. */
#ifndef LW_BOARD_PORT_H
#define LW_BOARD_PORT_H

#include "lw_app.h"
#include "lw_board.h"

extern const lw_port_t lw_board_port;

/* One iteration of the main loop: sleeps until a byte or a step is due, serves the link, and polls. */
void lw_board_run_app(lw_app_t *app);

#endif
