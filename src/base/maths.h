/* Elementary functions that give the same bits on every machine, since they use only operations
 * whose rounding IEEE 754 fixes. The C library's differ in their last bit between its versions and
 * between processors, so they must reach neither the weights nor a loss; its sqrt() may.
 *
 * Unless it says otherwise, a function is within 5e-16 of its result. */
#ifndef SW_BASE_MATHS_H
#define SW_BASE_MATHS_H

double sw_exp(double x);
double sw_log(double x);

/* For a base that isn't negative. The error grows with the result's logarithm, to 1e-14 of a result
 * of 1e-15 or 1e15. */
double sw_pow(double base, double exponent);

typedef struct sw_direction {
    double cosine, sine;
} sw_direction;

/* Past 1e8 radians, the error is that of an angle which is off by a part of its last place. */
sw_direction sw_direction_of(double angle);

#endif
