/* Note [8-bit products]. Each row of `a` and column of `b` is cut into blocks along the depth, and
 * a block is rounded to whole multiples of a scale of its own. Two blocks give an exact integer
 * sum. In fp32, with each operation rounded, the result is
 *
 *     (0 + sum_0 * (a_scale_0 * b_scale_0) + sum_1 * (a_scale_1 * b_scale_1) + ...) + bias or out
 *
 * so it has the same bits on every processor. A block's scale is the least that keeps
 *
 *  - the magnitudes of elements 2i and 2i + 1 within SW_INT8_PAIR_LIMIT together, so that x86's
 *    product of byte pairs can't saturate, and
 *  - the even pairs, and the odd ones, within a Euclidean length of SW_INT8_LENGTH_LIMIT. Rounding
 *    adds under 3 to that, so by Cauchy and Schwarz either half of a sum fits in 16 bits, and a
 *    processor without dot products need widen only once a block.
 *
 * A block whose squares don't add up to a finite fp32 makes all results that it enters not finite.
 */
#ifndef SW_NN_INT8_H
#define SW_NN_INT8_H

#define SW_INT8_BLOCK 64
#define SW_INT8_PAIR_LIMIT 127.0F
#define SW_INT8_LENGTH_LIMIT 178.0F
#define SW_INT8_LEAST_SCALE 0x1p-63F /* so that no product of two is subnormal */

#endif
