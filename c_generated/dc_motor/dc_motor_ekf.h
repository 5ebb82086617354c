/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* An extended Kalman filter. Its covariance is kept as U D U', which stays positive in float32. */
#ifndef DC_MOTOR_EKF_H
#define DC_MOTOR_EKF_H

#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_sizes.h"

typedef struct {
    float innovation_level; /* the recent peak of the squared innovation over its variance, and at least 1 */
    uint8_t initialisation_count; /* the samples that initialised the estimate */
    uint8_t sample_count;   /* the samples used since, counted during start-up only */
    bool has_skipped;       /* the last sample was skipped as an outlier */
} dc_motor_ekf_sensor_t;

typedef struct {
    float estimate[DC_MOTOR_NE];       /* the states, the estimated parameters, then the filter's own disturbances */
    float rounding_error[DC_MOTOR_NE]; /* what the estimate's last sum lost */
    float upper[DC_MOTOR_NE][DC_MOTOR_NE];   /* U, with ones on its diagonal */
    float variance[DC_MOTOR_NE];       /* D */
    dc_motor_ekf_sensor_t sensors[DC_MOTOR_NY];
    bool has_extreme_innovation; /* whether a sample has been extremely far from its prediction */
} dc_motor_ekf_t;

void dc_motor_ekf_init(dc_motor_ekf_t *ekf);

/* The time update, under the input that was applied over that step. */
void dc_motor_ekf_predict(dc_motor_ekf_t *ekf, const float *input, const float *parameters);

/* The measurement update. A sample that is not finite is missing. Returns the number of samples. */
int dc_motor_ekf_correct(dc_motor_ekf_t *ekf, const float *measurements, const float *input, const float *parameters);

#endif
