/* The firmware as a program. Its serial port is a pseudo-terminal, whose path it prints on starting.
 * A reset executes the program again, on the same terminal. */
#define _XOPEN_SOURCE 700
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/select.h>
#include <sys/time.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "lw_board.h"

#define SEND_WAIT_US 100000u
#define RESTART_OPTION "--restarted"

extern char **environ;

static struct {
    int descriptor;
    uint8_t input[512], output[512 + 2 * sizeof(lw_reply_t)];
    size_t input_index, input_size, output_size;
    uint32_t overflow_count;
    bool is_stalled; /* the last wait for capacity timed out */
} terminal = {.descriptor = -1};

static struct {
    char *program, descriptor[16];
    lw_reset_cause_t cause;
    struct itimerval watchdog;
} reset;

/* The deadline timer is ITIMER_REAL, whose signal stands for the interrupt. NULL while no deadline is set. */
static void *volatile deadline_context;

/* glibc and macOS give constructors the arguments of main. */
__attribute__((constructor)) static void read_arguments(int count, char **arguments)
{
    reset.program = arguments[0];
    if (count == 4 && strcmp(arguments[1], RESTART_OPTION) == 0) {
        terminal.descriptor = atoi(arguments[2]);
        reset.cause = (lw_reset_cause_t)atoi(arguments[3]);
    }
}

static void check_setup(bool condition)
{
    if (!condition) {
        perror("The firmware could not set up its pseudo-terminal and signals");
        exit(EXIT_FAILURE);
    }
}

static void open_terminal(void)
{
    terminal.descriptor = posix_openpt(O_RDWR | O_NOCTTY);
    check_setup(terminal.descriptor >= 0 && grantpt(terminal.descriptor) == 0 && unlockpt(terminal.descriptor) == 0);
    check_setup(fcntl(terminal.descriptor, F_SETFL, O_NONBLOCK) == 0);
    const char *path = ptsname(terminal.descriptor);
    check_setup(path != NULL);

    /* Holding the slave open keeps the line up while no PC is connected. */
    const int slave = open(path, O_RDWR | O_NOCTTY);
    struct termios mode;
    check_setup(slave >= 0 && tcgetattr(slave, &mode) == 0);
    cfmakeraw(&mode);
    check_setup(tcsetattr(slave, TCSANOW, &mode) == 0 && puts(path) >= 0 && fflush(stdout) == 0);
}

static void wait_for_terminal(bool until_readable, bool until_writable, uint32_t microseconds)
{
    fd_set reads, writes;
    FD_ZERO(&reads);
    FD_SET(terminal.descriptor, &reads);
    writes = reads;
    struct timeval timeout = {.tv_sec = microseconds / 1000000u, .tv_usec = microseconds % 1000000u};
    (void)select(terminal.descriptor + 1, until_readable ? &reads : NULL, until_writable ? &writes : NULL, NULL,
                 &timeout);
}

static void flush_output(void)
{
    const ssize_t count =
        terminal.output_size > 0 ? write(terminal.descriptor, terminal.output, terminal.output_size) : 0;
    if (count > 0) {
        terminal.output_size -= (size_t)count;
        memmove(terminal.output, terminal.output + count, terminal.output_size);
        terminal.is_stalled = false;
    }
}

static bool fill_input(void)
{
    if (terminal.input_index == terminal.input_size) {
        const ssize_t count = read(terminal.descriptor, terminal.input, sizeof terminal.input);
        terminal.input_index = 0;
        terminal.input_size = count > 0 ? (size_t)count : 0;
    }
    return terminal.input_index < terminal.input_size;
}

__attribute__((weak)) void lw_app_cpu_fault(void) {}

static void restart_program(int signal_number)
{
    static volatile sig_atomic_t has_faulted; /* so that a fault in the hook ends too */
    lw_board_cancel_deadline();           /* a timer would survive execve, but not its handler */
#ifdef LW_STANDALONE
    lw_motor_enable(false);
#endif
    if (signal_number != SIGVTALRM && !has_faulted) {
        has_faulted = true;
        lw_app_cpu_fault();
    }
    (void)setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
    flush_output();
    char cause[] = {(char)('0' + (has_faulted ? LW_RESET_CPU_FAULT : LW_RESET_WATCHDOG)), 0};
    execve(reset.program, (char *[]){reset.program, RESTART_OPTION, reset.descriptor, cause, NULL}, environ);
    _exit(EXIT_FAILURE);
}

static void handle_deadline_signal(int signal_number)
{
    void *const context = deadline_context;
    (void)signal_number;
    deadline_context = NULL;
    if (context != NULL) {
        lw_app_handle_deadline(context);
    }
}

void lw_board_set_deadline(uint32_t time_us, void *context)
{
    lw_board_cancel_deadline();
    const int32_t remaining_us = (int32_t)(time_us - lw_board_microseconds());
    const int32_t delay_us = remaining_us > 0 ? remaining_us : 1; /* zero would stop the timer */
    const struct itimerval timer = {.it_value = {.tv_sec = delay_us / 1000000, .tv_usec = delay_us % 1000000}};
    deadline_context = context;
    (void)setitimer(ITIMER_REAL, &timer, NULL);
}

void lw_board_cancel_deadline(void)
{
    if (deadline_context != NULL) {
        deadline_context = NULL;
        (void)setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    }
}

void lw_board_init(void)
{
    static char fault_stack[1 << 16];
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGVTALRM};
    if (terminal.descriptor < 0) {
        open_terminal();
    }
    snprintf(reset.descriptor, sizeof reset.descriptor, "%d", terminal.descriptor);
    check_setup(sigaltstack(&(stack_t){.ss_sp = fault_stack, .ss_size = sizeof fault_stack}, NULL) == 0);
    for (size_t i = 0; i < sizeof signals / sizeof signals[0]; i++) {
        /* A signal that was blocked in its handler would stay blocked in the new program. */
        const struct sigaction action = {.sa_handler = restart_program, .sa_flags = SA_ONSTACK | SA_NODEFER};
        check_setup(sigaction(signals[i], &action, NULL) == 0);
    }
    const struct sigaction deadline_action = {.sa_handler = handle_deadline_signal, .sa_flags = SA_NODEFER};
    check_setup(sigaction(SIGALRM, &deadline_action, NULL) == 0);
}

uint32_t lw_board_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000u + (uint32_t)(now.tv_nsec / 1000);
}

void lw_board_wait_until(uint32_t time_us)
{
    while (terminal.input_index == terminal.input_size) {
        const int32_t remaining_us = (int32_t)(time_us - lw_board_microseconds());
        if (remaining_us <= 0) {
            return;
        }
        wait_for_terminal(true, terminal.output_size > 0, (uint32_t)remaining_us);
        /* While a deadline is set, its handler may send, so only that flushes. */
        if (deadline_context == NULL) {
            flush_output();
        }
        (void)fill_input();
    }
}

bool lw_board_receive_byte(uint8_t *byte)
{
    if (!fill_input()) {
        return false;
    }
    *byte = terminal.input[terminal.input_index++];
    return true;
}

void lw_board_send_byte(uint8_t byte)
{
    if (terminal.output_size == sizeof terminal.output) {
        wait_for_terminal(false, true, terminal.is_stalled ? 0 : SEND_WAIT_US);
        terminal.is_stalled = true;
        flush_output();
    }
    if (terminal.output_size == sizeof terminal.output) {
        terminal.overflow_count++;
        return;
    }
    terminal.output[terminal.output_size++] = byte;
    if (byte == 0) {
        flush_output();
    }
}

size_t lw_board_get_send_capacity(void)
{
    return sizeof terminal.output - terminal.output_size;
}

uint32_t lw_board_get_overflow_count(void)
{
    return terminal.overflow_count;
}

void lw_board_start_watchdog(uint32_t timeout_ms)
{
    reset.watchdog.it_value = (struct timeval){.tv_sec = timeout_ms / 1000u, .tv_usec = timeout_ms % 1000u * 1000u};
    lw_board_feed_watchdog();
}

void lw_board_feed_watchdog(void)
{
    (void)setitimer(ITIMER_VIRTUAL, &reset.watchdog, NULL);
}

lw_reset_cause_t lw_board_get_reset_cause(void)
{
    return reset.cause;
}
