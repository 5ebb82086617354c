/* The layers of an image network. An image is stored row by row, with the channels of each pixel adjacent.
 *
 * As in lw_nn.h, the sizes are constants at each call. */
#ifndef LW_IMAGE_LAYERS_H
#define LW_IMAGE_LAYERS_H

#include "lw_nn.h"

/* A window that slides over an image. Its positions are numbered in row-major order. */
typedef struct {
    int image_columns;
    int channel_count;
    int height;
    int width;
    int row_stride;
    int column_stride;
    int position_count;
    int positions_per_row;
} lw_window_t;

/* Returns the top left pixel of the window at `position`. */
LW_INLINE const float *lw_locate_window(const float *image, lw_window_t window, unsigned position)
{
    const int row = (int)(position / (unsigned)window.positions_per_row);
    const int column = (int)(position % (unsigned)window.positions_per_row);
    const int pixel = row * window.row_stride * window.image_columns + column * window.column_stride;
    return image + pixel * window.channel_count;
}

/* Applies one strip of the filters at one position or at a pair. Returns the next strip. */
LW_INLINE const float *lw_nn_apply_filter_strip(lw_nn_cursor_t cursor, const float *bias, float *output,
                                                lw_window_t window, int filter_count, int strip_width, bool is_pair,
                                                bool is_rectified)
{
    const int term_count = window.width * window.channel_count;
    const int row_gap = window.image_columns * window.channel_count - term_count;
    float sums[2][LW_NN_MAX_STRIP_WIDTH];
    LW_NN_FOR_EACH(i, strip_width) { sums[0][i] = sums[1][i] = bias[i]; }
    for (int row = 0; row < window.height; row++) {
        if (row > 0) {
            cursor.first_vector += row_gap;
            cursor.second_vector += is_pair ? row_gap : 0;
        }
        lw_nn_accumulate_terms(&cursor, term_count, strip_width, is_pair, sums);
    }
    LW_NN_FOR_EACH(position, 1 + is_pair) {
        LW_NN_FOR_EACH(i, strip_width) {
            output[position * filter_count + i] = lw_nn_finalise_sum(sums[position][i], is_rectified);
        }
    }
    return cursor.weights;
}

LW_INLINE void lw_nn_apply_filters(lw_nn_cursor_t cursor, const float *bias, float *output, lw_window_t window,
                                   int filter_count, int strip_width, bool is_pair, bool is_rectified)
{
    const int full_strips_end = filter_count - filter_count % strip_width;
    for (int start = 0; start < full_strips_end; start += strip_width) {
        cursor.weights = lw_nn_apply_filter_strip(cursor, bias + start, output + start, window, filter_count,
                                                  strip_width, is_pair, is_rectified);
    }
    if (full_strips_end < filter_count) {
        lw_nn_apply_filter_strip(cursor, bias + full_strips_end, output + full_strips_end, window, filter_count,
                                 filter_count - full_strips_end, is_pair, is_rectified);
    }
}

/* Computes two positions at a time, so that each weight is loaded half as often. */
LW_INLINE void lw_nn_apply_convolution(const float *weights, const float *bias, const float *input, float *output,
                                       lw_window_t window, int filter_count, int strip_width, bool is_rectified)
{
    const unsigned pairs_end = (unsigned)(window.position_count - window.position_count % 2);
    for (unsigned position = 0; position != pairs_end; position += 2) {
        const lw_nn_cursor_t cursor = {weights, lw_locate_window(input, window, position),
                                       lw_locate_window(input, window, position + 1)};
        lw_nn_apply_filters(cursor, bias, output + (int)position * filter_count, window, filter_count, strip_width,
                            true, is_rectified);
    }
    if (window.position_count % 2) {
        const lw_nn_cursor_t cursor = {weights, lw_locate_window(input, window, pairs_end), input};
        lw_nn_apply_filters(cursor, bias, output + (int)pairs_end * filter_count, window, filter_count, strip_width,
                            false, is_rectified);
    }
}

/* `output` may overlap `input` if it does not start after it. */
LW_INLINE void lw_nn_apply_pooling(const float *input, float *output, lw_window_t window, bool is_max)
{
    for (unsigned position = 0; position < (unsigned)window.position_count; position++) {
        const float *corner = lw_locate_window(input, window, position);
        for (int channel = 0; channel < window.channel_count; channel++, corner++) {
            float result = *corner;
            LW_UNROLL(3)
            for (int row = 0; row < window.height; row++) {
                LW_UNROLL(3)
                for (int column = row == 0; column < window.width; column++) {
                    const float value = corner[(row * window.image_columns + column) * window.channel_count];
                    result = is_max ? lw_max(result, value) : result + value;
                }
            }
            *output++ = is_max ? result : result * (1.0f / (float)(window.height * window.width));
        }
    }
}

/* Returns the end of the filled range. */
LW_INLINE float *lw_nn_fill_array(float *output, int count, float fill_value)
{
    LW_UNROLL(8)
    for (int i = 0; i < count; i++) {
        output[i] = fill_value;
    }
    return output + count;
}

/* Copies the rows, with the given numbers of `fill_value` before the first, between two rows and after the last. */
LW_INLINE void lw_nn_apply_padding(const float *input, float *output, int row_count, int row_length, int leading_count,
                                   int gap_count, int trailing_count, float fill_value)
{
    output = lw_nn_fill_array(output, leading_count, fill_value);
    for (int row = 1; row < row_count; row++, input += row_length) {
        lw_copy(output, input, row_length);
        output = lw_nn_fill_array(output + row_length, gap_count, fill_value);
    }
    lw_copy(output, input, row_length);
    lw_nn_fill_array(output + row_length, trailing_count, fill_value);
}

/* `output` may overlap `input` if it does not start after it. */
LW_INLINE void lw_nn_apply_scaling(const float *scale, const float *offset, const float *input, float *output,
                                   int pixel_count, int channel_count, bool is_rectified, float negative_slope,
                                   float upper_bound)
{
    for (int start = 0; start < pixel_count * channel_count; start += channel_count) {
        for (int channel = 0; channel < channel_count; channel++) {
            const float value = lw_fma(scale[channel], input[start + channel], offset[channel]);
            const float rectified = value > 0.0f ? lw_min(value, upper_bound) : negative_slope * value;
            output[start + channel] = is_rectified ? rectified : value;
        }
    }
}

LW_INLINE void lw_nn_apply_softmax(float *values, int count)
{
    float maximum = values[0];
    float sum = 0.0f;
    for (int i = 1; i < count; i++) {
        maximum = lw_max(maximum, values[i]);
    }
    for (int i = 0; i < count; i++) {
        values[i] = lw_exp(values[i] - maximum);
        sum += values[i];
    }
    for (int i = 0; i < count; i++) {
        values[i] /= sum;
    }
}

LW_NOINLINE float lw_nn_compute_sigmoid(float value) { return lw_fma(0.5f, lw_tanh(0.5f * value), 0.5f); }

/* The terms are the affine maps of the input and the state, for the update gate, reset gate and candidate. */
LW_INLINE void lw_nn_update_gru_state(const float *input_terms, const float *state_terms, float *state, float *output,
                                      int size)
{
    for (int i = 0; i < size; i++) {
        const float update_gate = lw_nn_compute_sigmoid(input_terms[i] + state_terms[i]);
        const float reset_gate = lw_nn_compute_sigmoid(input_terms[size + i] + state_terms[size + i]);
        const float candidate = lw_tanh(lw_fma(reset_gate, state_terms[2 * size + i], input_terms[2 * size + i]));
        const float next_state = lw_fma(update_gate, state[i] - candidate, candidate);
        state[i] = next_state;
        output[i] = next_state;
    }
}

#endif
