/* An extended Kalman filter. Its covariance is kept as U D U', which stays positive in float32. */
#ifndef LW_EKF_H
#define LW_EKF_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_sizes.h"

typedef struct {
    float innovation_level; /* the recent peak of the squared innovation over its variance, and at least 1 */
    uint8_t initialisation_count; /* the samples that initialised the estimate */
    uint8_t sample_count;   /* the samples used since, counted during start-up only */
    bool has_skipped;       /* the last sample was skipped as an outlier */
} lw_ekf_sensor_t;

typedef struct {
    float estimate[LW_NE];       /* the states, the estimated parameters, then the filter's own disturbances */
    float rounding_error[LW_NE]; /* what the estimate's last sum lost */
    float upper[LW_NE][LW_NE];   /* U, with ones on its diagonal */
    float variance[LW_NE];       /* D */
    lw_ekf_sensor_t sensors[LW_NY];
    bool has_extreme_innovation; /* whether a sample has been extremely far from its prediction */
} lw_ekf_t;

void lw_ekf_init(lw_ekf_t *ekf);

/* The time update, under the input that was applied over that step. */
void lw_ekf_predict(lw_ekf_t *ekf, const float *input, const float *parameters);

/* The measurement update. A sample that is not finite is missing. Returns the number of samples. */
int lw_ekf_correct(lw_ekf_t *ekf, const float *measurements, const float *input, const float *parameters);

#endif
