#include "lw_board_port.h"

int main(void)
{
    static lw_app_t app;

    lw_board_init();
    lw_app_start(&app, &lw_board_port);
    for (;;) {
        lw_board_run_app(&app);
    }
}
