#include "base/maths.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "base/numbers.h"

/* In pieces so short that their products with a whole number are exact (Cody and Waite, "Software
 * manual for the elementary functions", 1980). */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define HALF_PI_HIGH 0x1.921fb5p+0
#define HALF_PI_MIDDLE 0x1.110b46p-26
#define HALF_PI_LOW 0x1.1a62633145c07p-54
#define LARGEST_EXACT_ANGLE 0x1p27

#define FRACTION_BITS 52

static inline double nearest_whole(double x)
{
    return x + 0x1.8p52 - 0x1.8p52;
}

/* terms[0] + terms[1] x + ..., as two chains that don't wait for each other. `count` is even. */
static inline double series(const double *terms, size_t count, double x)
{
    double even = terms[count - 2], odd = terms[count - 1], square = x * x;
    for (size_t i = count - 2; i > 0; i -= 2) {
        even = even * square + terms[i - 2];
        odd = odd * square + terms[i - 1];
    }
    return even + odd * x;
}

double sw_exp(double x)
{
    static const double terms[] = {1.0 / 2,        1.0 / 6,         1.0 / 24,
                                   1.0 / 120,      1.0 / 720,       1.0 / 5040,
                                   1.0 / 40320,    1.0 / 362880,    1.0 / 3628800,
                                   1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
    if (isnan(x)) return x;
    if (fabs(x) > 750) return x < 0 ? 0 : INFINITY;
    double n = nearest_whole(x * M_LOG2E), r = x - n * LN2_HIGH - n * LN2_LOW;
    return ldexp(1 + (r + r * r * series(terms, SW_COUNT_OF(terms), r)), (int)n);
}

static inline double log_of_normal(double x, int extra_exponent)
{
    static const double terms[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                   2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    /* x = 2^n (1 + f), where 1 + f is between the roots of 1/2 and 2. */
    const double lowest = M_SQRT1_2;
    int64_t bits, lowest_bits;
    memcpy(&bits, &x, sizeof bits);
    memcpy(&lowest_bits, &lowest, sizeof lowest_bits);
    int64_t exponent = (bits - lowest_bits) >> FRACTION_BITS;
    bits -= exponent * (INT64_C(1) << FRACTION_BITS);
    memcpy(&x, &bits, sizeof x);
    /* log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
    double n = (double)(exponent + extra_exponent), f = x - 1, s = f / (2 + f);
    double shortfall = s * (f - s * s * series(terms, SW_COUNT_OF(terms), s * s));
    return n * LN2_HIGH + (f - (shortfall - n * LN2_LOW));
}

double sw_log(double x)
{
    if (x >= 0x1p-1022 && x < INFINITY) return log_of_normal(x, 0);
    if (x == 0) return -INFINITY;
    if (x < 0) return NAN;
    return isfinite(x) ? log_of_normal(x * 0x1p54, -54) : x;
}

double sw_pow(double base, double exponent)
{
    if (exponent == 0 || base == 1) return 1;
    return exponent == 1 ? base : sw_exp(exponent * sw_log(base));
}

sw_direction sw_direction_of(double angle)
{
    static const double sine_terms[] = {
        -1.0 / 6,        1.0 / 120,        -1.0 / 5040,          1.0 / 362880,
        -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000};
    static const double cosine_terms[] = {
        -1.0 / 2,       1.0 / 24,        -1.0 / 720,         1.0 / 40320,
        -1.0 / 3628800, 1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000};
    if (!isfinite(angle)) return (sw_direction){NAN, NAN};
    if (fabs(angle) > LARGEST_EXACT_ANGLE) angle = fmod(angle, 2 * M_PI);
    double n = nearest_whole(angle * M_2_PI);
    double r = angle - n * HALF_PI_HIGH - n * HALF_PI_MIDDLE - n * HALF_PI_LOW, square = r * r;
    double sine = r + r * square * series(sine_terms, SW_COUNT_OF(sine_terms), square);
    double cosine = 1 + square * series(cosine_terms, SW_COUNT_OF(cosine_terms), square);
    const double sines[] = {sine, cosine, -sine, -cosine}; /* a quarter turn apart */
    return (sw_direction){sines[((int64_t)n + 1) & 3], sines[(int64_t)n & 3]};
}
