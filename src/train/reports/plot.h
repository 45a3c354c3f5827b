/* Curves over the steps of a run, kept in bounded memory and drawn as SVG. */
#ifndef SW_TRAIN_REPORTS_PLOT_H
#define SW_TRAIN_REPORTS_PLOT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define SW_CURVE_CAPACITY 512

/* Sums over neighbouring values. */
typedef struct sw_curve_point {
    double step, value, count;
} sw_curve_point;

/* Start from {0}. When it is full, neighbours are merged into their mean. */
typedef struct sw_curve {
    sw_curve_point points[SW_CURVE_CAPACITY];
    int point_count, merge_count;
    double last_value;
} sw_curve;

void sw_curve_add(sw_curve *curve, int64_t step, double value);

/* Draws the curves, times `scale`, over steps 0 to `last_step`. Curve i has the class "c<i>". At
 * least one must have a point. Each point of `marks` is an upright line, with its value. */
void sw_plot_draw(FILE *page, const sw_curve *const *curves, int curve_count, const sw_curve *marks,
                  double scale, int64_t last_step, bool from_zero);

#endif
