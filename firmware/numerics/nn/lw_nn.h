/* Dense layers and their Jacobians, as loops over constant weights. Each activation has its own header.
 *
 * The sizes are constants at each call, so the compiler specialises these loops for the layer. A matrix is stored as
 * strips of `strip_width` rows, each strip column by column; the last strip may be narrower. The sums of a strip stay
 * in registers. With `is_pair`, a strip multiplies two vectors, so that each weight is loaded half as often. */
#ifndef LW_NN_H
#define LW_NN_H

#include <stdbool.h>
#include <stddef.h>

#include "lw_math.h"

/* The number of weight registers in LW_NN_LOAD. A pair's strips have at most 8 rows. */
#define LW_NN_MAX_STRIP_WIDTH 10

#define LW_NN_FOR_EACH(i, count) LW_UNROLL(10) for (int i = 0; i < (count); i++)

/* LW_NN_LOAD copies `count` consecutive floats to `target`, and advances `source` past them. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && defined(__ARM_FP) && defined(__thumb__)
/* One load-multiple instruction. It needs consecutive registers, which no compiler allocates by itself. */
#define LW_NN_DECLARE(n) register float s##n __asm__("s" #n);
#define LW_NN_OUTPUT(n) , "=t"(s##n)
#define LW_NN_STORE_0(n) weights[n] = s##n;
#define LW_NN_STORE_10(n) factors[n - 10] = s##n;
#define LW_NN_LOAD(target, source, count, first, FOR_EACH_REGISTER)                                     \
    do {                                                                                                \
        FOR_EACH_REGISTER(LW_NN_DECLARE)                                                                \
        __asm__ volatile(".if %c[n] > 1\n vldmia %0!, {s" #first "-s%c[last]}\n"                        \
                         ".else\n vldmia %0!, {s" #first "}\n.endif"                                    \
                         : "+r"(source) FOR_EACH_REGISTER(LW_NN_OUTPUT)                                 \
                         : [n] "i"(count), [last] "i"((first) + (count) - 1),                           \
                           "m"(*(const float(*)[])(source)));                                           \
        FOR_EACH_REGISTER(LW_NN_STORE_##first)                                                          \
    } while (0)
#define LW_NN_8_WEIGHTS(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
#define LW_NN_10_WEIGHTS(DO) LW_NN_8_WEIGHTS(DO) DO(8) DO(9)
#define LW_NN_4_TERMS(DO) DO(10) DO(11) DO(12) DO(13)
#define LW_NN_8_TERMS(DO) LW_NN_4_TERMS(DO) DO(14) DO(15) DO(16) DO(17)
#else
#define LW_NN_LOAD(target, source, count, first, FOR_EACH_REGISTER) \
    (lw_copy(target, source, count), (source) += (count))
#endif

/* The read positions in a strip and in the one or two vectors that it multiplies. */
typedef struct {
    const float *weights;
    const float *first_vector;
    const float *second_vector;
} lw_nn_cursor_t;

/* Adds `term_count` terms to the sums: at most 8, or 4 for a pair. */
LW_INLINE void lw_nn_accumulate_group(lw_nn_cursor_t *cursor, int term_count, int strip_width, bool is_pair,
                                      float sums[2][LW_NN_MAX_STRIP_WIDTH])
{
    float factors[LW_NN_MAX_STRIP_WIDTH];
    if (is_pair) {
        LW_NN_LOAD(factors, cursor->first_vector, term_count, 10, LW_NN_4_TERMS);
    } else {
        LW_NN_LOAD(factors, cursor->first_vector, term_count, 10, LW_NN_8_TERMS);
    }
    LW_NN_FOR_EACH(term, term_count) {
        float weights[LW_NN_MAX_STRIP_WIDTH];
        if (is_pair) {
            LW_NN_LOAD(weights, cursor->weights, strip_width, 0, LW_NN_8_WEIGHTS);
        } else {
            LW_NN_LOAD(weights, cursor->weights, strip_width, 0, LW_NN_10_WEIGHTS);
        }
        LW_NN_FOR_EACH(i, strip_width) {
            sums[0][i] = lw_fma(weights[i], factors[term], sums[0][i]);
            if (is_pair) {
                sums[1][i] = lw_fma(weights[i], cursor->second_vector[term], sums[1][i]);
            }
        }
    }
    cursor->second_vector += is_pair ? term_count : 0;
}

LW_INLINE void lw_nn_accumulate_terms(lw_nn_cursor_t *cursor, int term_count, int strip_width, bool is_pair,
                                      float sums[2][LW_NN_MAX_STRIP_WIDTH])
{
    const int group_size = is_pair ? 4 : 8;
    if (term_count % group_size > 0) {
        lw_nn_accumulate_group(cursor, term_count % group_size, strip_width, is_pair, sums);
    }
    for (int remaining = term_count / group_size; remaining > 0; remaining--) {
        lw_nn_accumulate_group(cursor, group_size, strip_width, is_pair, sums);
    }
}

/* The second vector of a pair directly follows the first. Returns the next strip. */
LW_INLINE const float *lw_nn_multiply_strip(const float *weights, const float *vector, int term_count, int strip_width,
                                            bool is_pair, float sums[2][LW_NN_MAX_STRIP_WIDTH])
{
    lw_nn_cursor_t cursor = {weights, vector, vector + term_count};
    lw_nn_accumulate_terms(&cursor, term_count, strip_width, is_pair, sums);
    return cursor.weights;
}

/* A ReLU layer's weights and bias are stored halved, so that its output is sum + |sum|. */
LW_INLINE float lw_nn_finalise_sum(float sum, bool is_rectified) { return is_rectified ? sum + fabsf(sum) : sum; }

LW_INLINE const float *lw_nn_apply_dense_strip(const float *weights, const float *bias, const float *input,
                                               float *output, int input_count, int strip_width, bool is_rectified)
{
    float sums[2][LW_NN_MAX_STRIP_WIDTH];
    LW_NN_FOR_EACH(i, strip_width) { sums[0][i] = bias[i]; }
    weights = lw_nn_multiply_strip(weights, input, input_count, strip_width, false, sums);
    LW_NN_FOR_EACH(i, strip_width) { output[i] = lw_nn_finalise_sum(sums[0][i], is_rectified); }
    return weights;
}

/* output = weights * input + bias, through a ReLU if `is_rectified`. */
LW_INLINE void lw_nn_apply_dense(const float *weights, const float *bias, const float *input, float *output,
                                 int input_count, int output_count, int strip_width, bool is_rectified)
{
    const int full_strips_end = output_count - output_count % strip_width;
    for (int start = 0; start < full_strips_end; start += strip_width) {
        weights = lw_nn_apply_dense_strip(weights, bias + start, input, output + start, input_count, strip_width,
                                          is_rectified);
    }
    if (full_strips_end < output_count) {
        lw_nn_apply_dense_strip(weights, bias + full_strips_end, input, output + full_strips_end, input_count,
                                output_count - full_strips_end, is_rectified);
    }
}

/* Starts a row of the Jacobian: gradient = factor * weights, times the activation's `derivatives` unless NULL. */
LW_INLINE void lw_nn_seed_gradient(const float *weights, float factor, const float *derivatives, float *gradient,
                                   int count)
{
    LW_UNROLL(8)
    for (int i = 0; i < count; i++) {
        gradient[i] = derivatives ? factor * weights[i] * derivatives[i] : factor * weights[i];
    }
}

LW_INLINE const float *lw_nn_pull_back_strip(const float *transposed, const float *output_gradient,
                                             const float *derivatives, float *input_gradient, int start,
                                             int input_count, int output_count, int strip_width, bool is_pair)
{
    float sums[2][LW_NN_MAX_STRIP_WIDTH] = {{0.0f}};
    transposed = lw_nn_multiply_strip(transposed, output_gradient, output_count, strip_width, is_pair, sums);
    LW_NN_FOR_EACH(i, strip_width) {
        const float derivative = derivatives ? derivatives[start + i] : 1.0f;
        LW_NN_FOR_EACH(row, 1 + is_pair) { input_gradient[row * input_count + start + i] = derivative * sums[row][i]; }
    }
    return transposed;
}

/* Backpropagates one row of the Jacobian, or a pair, through a layer's transposed weights, and then through the
 * `derivatives` of the preceding activation unless they are NULL. */
LW_INLINE void lw_nn_pull_back(const float *transposed, const float *output_gradient, const float *derivatives,
                               float *input_gradient, int input_count, int output_count, int strip_width, bool is_pair)
{
    const int full_strips_end = input_count - input_count % strip_width;
    for (int start = 0; start < full_strips_end; start += strip_width) {
        transposed = lw_nn_pull_back_strip(transposed, output_gradient, derivatives, input_gradient, start, input_count,
                                           output_count, strip_width, is_pair);
    }
    if (full_strips_end < input_count) {
        lw_nn_pull_back_strip(transposed, output_gradient, derivatives, input_gradient, full_strips_end, input_count,
                              output_count, input_count - full_strips_end, is_pair);
    }
}

#endif
