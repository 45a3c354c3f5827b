#include "train/reports/plot.h"

#include <math.h>

#include "train/reports/format.h"

#define WIDTH 480
#define HEIGHT 240
#define LEFT 60
#define RIGHT (WIDTH - 24)
#define TOP 10
#define BOTTOM (HEIGHT - 26)
#define MAX_DOTS 40 /* a curve with no more points shows each */

void sw_curve_add(sw_curve *curve, int64_t step, double value)
{
    sw_curve_point *points = curve->points;
    int count = curve->point_count;
    bool needs_point = count == 0 || points[count - 1].count >= ldexp(1, curve->merge_count);
    if (needs_point && count == SW_CURVE_CAPACITY) {
        count /= 2;
        for (int i = 0; i < count; i++) {
            sw_curve_point a = points[2 * i], b = points[2 * i + 1];
            points[i] = (sw_curve_point){a.step + b.step, a.value + b.value, a.count + b.count};
        }
        curve->merge_count++;
    }
    if (needs_point) points[count++] = (sw_curve_point){0};
    points[count - 1].step += (double)step;
    points[count - 1].value += value;
    points[count - 1].count++;
    curve->point_count = count;
    curve->last_value = value;
}

typedef struct axes {
    double last_step, scale;
    double low, tick; /* of the values */
    int tick_count;
} axes;

/* 1, 2 or 5 times a power of ten, such that about five of them cover `span`. */
static double round_tick(double span)
{
    double power = pow(10, floor(log10(span / 5))), ratio = span / 5 / power;
    return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

static axes fit_axes(const sw_curve *const *curves, int curve_count, double scale, double last_step,
                     bool from_zero)
{
    double low = from_zero ? 0 : INFINITY, high = -INFINITY;
    for (int c = 0; c < curve_count; c++) {
        for (int i = 0; i < curves[c]->point_count; i++) {
            double value = scale * curves[c]->points[i].value / curves[c]->points[i].count;
            low = fmin(low, value);
            high = fmax(high, value);
        }
    }
    if (high - low <= 1e-3 * fabs(high)) { /* flat */
        low = 0;
        high = high > 0 ? 1.1 * high : 1;
    }
    double tick = round_tick(high - low), first = floor(low / tick);
    return (axes){last_step, scale, first * tick, tick, (int)(ceil(high / tick) - first)};
}

static double x_of(const axes *frame, double step)
{
    return LEFT + (RIGHT - LEFT) * step / frame->last_step;
}

static double y_of(const axes *frame, double value)
{
    return BOTTOM - (BOTTOM - TOP) * (value - frame->low) / (frame->tick * frame->tick_count);
}

static void draw_axes(FILE *page, const axes *frame)
{
    for (int i = 0; i <= frame->tick_count; i++) {
        double value = frame->low + i * frame->tick, y = y_of(frame, value);
        fprintf(page, "<path class=grid d='M%d %.1fH%d'/>", LEFT, y, RIGHT);
        fprintf(page, "<text x=%d y=%.1f text-anchor=end>%.6g</text>", LEFT - 6, y + 4, value);
    }
    int64_t stride = (int64_t)fmax(round_tick(frame->last_step), 1);
    for (int64_t step = 0; (double)step <= frame->last_step; step += stride)
        fprintf(page, "<text x=%.1f y=%d text-anchor=middle>%s</text>", x_of(frame, (double)step),
                HEIGHT - 8, sw_format_count(step).text);
}

static void draw_curve(FILE *page, const axes *frame, const sw_curve *curve, int index)
{
    for (int as_dots = 0; as_dots <= (curve->point_count <= MAX_DOTS); as_dots++) {
        fprintf(page, "<path class='%s c%d' d='", as_dots ? "dots" : "curve", index);
        for (int i = 0; i < curve->point_count; i++) {
            const sw_curve_point *point = &curve->points[i];
            fprintf(page, "%c%.1f %.1f%s", as_dots || i == 0 ? 'M' : 'L',
                    x_of(frame, point->step / point->count),
                    y_of(frame, frame->scale * point->value / point->count), as_dots ? "h0" : "");
        }
        fputs("'/>", page);
    }
}

static void draw_marks(FILE *page, const axes *frame, const sw_curve *marks)
{
    for (int i = 0; i < marks->point_count; i++) {
        const sw_curve_point *mark = &marks->points[i];
        double x = x_of(frame, mark->step / mark->count);
        fprintf(page, "<path class=mark d='M%.1f %dV%d'/>", x, TOP, BOTTOM);
        if (marks->point_count <= MAX_DOTS)
            fprintf(page, "<text x=%.1f y=%d>%.0f</text>", x + 2, TOP + 10 + i % 2 * 12,
                    mark->value / mark->count);
    }
}

void sw_plot_draw(FILE *page, const sw_curve *const *curves, int curve_count, const sw_curve *marks,
                  double scale, int64_t last_step, bool from_zero)
{
    axes frame = fit_axes(curves, curve_count, scale, fmax((double)last_step, 1), from_zero);
    fprintf(page, "<svg viewBox='0 0 %d %d'>", WIDTH, HEIGHT);
    draw_axes(page, &frame);
    draw_marks(page, &frame, marks);
    for (int c = 0; c < curve_count; c++)
        if (curves[c]->point_count) draw_curve(page, &frame, curves[c], c);
    fputs("</svg>", page);
}
