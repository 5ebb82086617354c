#include "lw_port.h"

uint32_t lw_port_get_time_us(const lw_port_t *port)
{
    return port->get_time_us();
}

void lw_port_send_bytes(const lw_port_t *port, const uint8_t *bytes, size_t count)
{
    port->send_bytes(bytes, count);
}

size_t lw_port_get_send_capacity(const lw_port_t *port)
{
    return port->get_send_capacity != NULL ? port->get_send_capacity() : SIZE_MAX;
}

uint32_t lw_port_get_overflow_count(const lw_port_t *port)
{
    return port->get_overflow_count != NULL ? port->get_overflow_count() : 0u;
}

void lw_port_start_watchdog(const lw_port_t *port, uint32_t timeout_ms)
{
    if (port->start_watchdog != NULL) {
        port->start_watchdog(timeout_ms);
    }
}

void lw_port_feed_watchdog(const lw_port_t *port)
{
    if (port->feed_watchdog != NULL) {
        port->feed_watchdog();
    }
}

lw_reset_cause_t lw_port_get_reset_cause(const lw_port_t *port)
{
    return port->get_reset_cause != NULL ? port->get_reset_cause() : LW_RESET_POWER_ON;
}

void lw_port_set_deadline(const lw_port_t *port, uint32_t time_us, void *context)
{
    if (port->set_deadline != NULL) {
        port->set_deadline(time_us, context);
    }
}

void lw_port_cancel_deadline(const lw_port_t *port)
{
    if (port->cancel_deadline != NULL) {
        port->cancel_deadline();
    }
}

lw_clock_t lw_port_get_clock(const lw_port_t *port)
{
    return port->get_clock != NULL ? port->get_clock() : LW_CLOCK_NANOSECONDS;
}

uint32_t lw_port_start_stopwatch(const lw_port_t *port)
{
    return port->start_stopwatch != NULL ? port->start_stopwatch() : 0u;
}

uint32_t lw_port_stop_stopwatch(uint32_t start, const lw_port_t *port)
{
    return port->stop_stopwatch != NULL ? port->stop_stopwatch(start) : 0u;
}

void lw_port_wait_until(const lw_port_t *port, uint32_t time_us)
{
    if (port->wait_until != NULL) {
        port->wait_until(time_us);
    }
}

void lw_port_start_sensors(const lw_port_t *port)
{
    if (port->start_sensors != NULL) {
        port->start_sensors();
    }
}

void lw_port_read_sensors(const lw_port_t *port, uint32_t period_count, float *samples, float *origins)
{
    if (port->read_sensors != NULL) {
        port->read_sensors(period_count, samples, origins);
    }
}

void lw_port_write_actuators(const lw_port_t *port, bool is_enabled, const float *inputs)
{
    if (port->write_actuators != NULL) {
        port->write_actuators(is_enabled, inputs);
    }
}
