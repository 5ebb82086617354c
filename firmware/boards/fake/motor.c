#include "lw_duty.h"
#include "lw_fake.h"

__attribute__((visibility("default"))) lw_fake_motor_t lw_fake_motor;

uint32_t lw_motor_count(void)
{
    return lw_fake_motor.count;
}

float lw_motor_sample(void)
{
    return lw_fake_motor.sample;
}

void lw_motor_drive(float duty)
{
    lw_fake_motor.duty = lw_fake_motor.is_enabled ? lw_limit_duty(duty) : 0.0f;
}

void lw_motor_enable(bool is_enabled)
{
    lw_fake_motor.is_enabled = is_enabled;
    lw_motor_drive(lw_fake_motor.duty);
}
