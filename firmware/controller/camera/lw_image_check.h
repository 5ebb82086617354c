/* Detects images that a working camera would not give: black, saturated, blank, noise or frozen. */
#ifndef LW_IMAGE_CHECK_H
#define LW_IMAGE_CHECK_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_sizes.h"

/* An exact repeat is a frozen image once this many images in a row have shown sensor noise. */
#define LW_NOISY_IMAGE_COUNT 4u

/* In grey levels. Brightness is the mean, span the maximum minus the minimum, and roughness the RMS difference of
 * consecutive pixels. An image whose span is below exempt_span needs min_correlation between consecutive pixels. */
typedef struct {
    float min_brightness, max_brightness, min_span, max_roughness, min_correlation, exempt_span;
} lw_image_limits_t;

/* None overflows: an image has at most 2^14 pixels. */
typedef struct {
    uint32_t sum, square_sum, difference_square_sum;
    int32_t minimum, maximum;
    /* Of the change since the previous image: whether there is any, and how often its sign flips between pixels. */
    int32_t change_bits;
    uint32_t sign_flip_count;
} lw_image_sums_t;

/* `previous` has a pixel at every LW_STACKED_IMAGES-th byte. */
static inline lw_image_sums_t lw_sum_image(const uint8_t *pixels, const uint8_t *previous)
{
    lw_image_sums_t sums = {.minimum = UINT8_MAX};
    int32_t last_pixel = pixels[0];
    int32_t last_change = 0;
    for (int i = 0; i < LW_PIXELS; i++) {
        const int32_t pixel = pixels[i];
        const int32_t difference = pixel - last_pixel;
        const int32_t change = pixel - previous[i * LW_STACKED_IMAGES];
        sums.sum += (uint32_t)pixel;
        sums.square_sum += (uint32_t)(pixel * pixel);
        sums.difference_square_sum += (uint32_t)(difference * difference);
        sums.minimum = pixel < sums.minimum ? pixel : sums.minimum;
        sums.maximum = pixel > sums.maximum ? pixel : sums.maximum;
        sums.change_bits |= change;
        sums.sign_flip_count += (uint32_t)(change * last_change < 0);
        last_pixel = pixel;
        last_change = change;
    }
    return sums;
}

static inline bool lw_is_within_limits(const lw_image_sums_t *sums, const lw_image_limits_t *limits)
{
    /* The integer part of the mean is subtracted exactly, or a bright image's variance would be lost to rounding. */
    const uint32_t level = sums->sum / LW_PIXELS;
    const uint32_t remainder = sums->sum % LW_PIXELS;
    const float fraction = (float)remainder / LW_PIXELS;
    const uint32_t centred_square_sum = sums->square_sum - level * (sums->sum + remainder);
    const float variance = (float)centred_square_sum / LW_PIXELS - fraction * fraction;
    const float brightness = (float)level + fraction;
    const float span = (float)(sums->maximum - sums->minimum);
    const float roughness_squared = (float)sums->difference_square_sum / LW_PIXELS;
    const bool is_correlated = roughness_squared <= 2.0f * (1.0f - limits->min_correlation) * variance;
    return brightness >= limits->min_brightness && brightness <= limits->max_brightness && span >= limits->min_span &&
           roughness_squared <= limits->max_roughness * limits->max_roughness &&
           (is_correlated || span >= limits->exempt_span);
}

/* Sensor noise flips the sign of the change at up to half of the pixels. Motion and lighting change whole regions
 * in one direction, so a scene without noise may stand still. Updates `noisy_image_count`. */
static inline bool lw_detect_frozen_image(const lw_image_sums_t *sums, uint8_t *noisy_image_count)
{
    if (sums->change_bits == 0) {
        return *noisy_image_count == LW_NOISY_IMAGE_COUNT;
    }
    if (sums->sign_flip_count < 8u + LW_PIXELS / 8u) {
        *noisy_image_count = 0;
    } else if (*noisy_image_count < LW_NOISY_IMAGE_COUNT) {
        (*noisy_image_count)++;
    }
    return false;
}

#endif
