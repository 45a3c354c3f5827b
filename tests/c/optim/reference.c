#include "optim/reference.h"

#include <math.h>
#include <stdlib.h>

static double *zeros(int64_t count)
{
    return calloc((size_t)count + 1, sizeof(double));
}

reference_tensor reference_create(int64_t rows, int64_t columns, const float *weights)
{
    int64_t n = rows * columns;
    reference_tensor self = {rows, columns, zeros(n), zeros(n), zeros(n), zeros(n), zeros(n), 0};
    for (int64_t i = 0; i < n; i++) self.average[i] = self.weights[i] = weights[i];
    return self;
}

void reference_free(reference_tensor *self)
{
    free(self->weights);
    free(self->gradient);
    free(self->first);
    free(self->second);
    free(self->average);
}

static double norm_of(const double *values, int64_t count)
{
    double squares = 0;
    for (int64_t i = 0; i < count; i++) squares += values[i] * values[i];
    return sqrt(squares);
}

static void sgd(reference_tensor *t, const sw_group_config *c, double lr)
{
    for (int64_t i = 0; i < t->rows * t->columns; i++) {
        double g = t->gradient[i] + c->weight_decay * t->weights[i];
        if (c->momentum != 0) {
            t->first[i] =
                t->step_count == 1 ? g : c->momentum * t->first[i] + (1 - c->dampening) * g;
            g = c->nesterov ? g + c->momentum * t->first[i] : t->first[i];
        }
        t->weights[i] -= lr * g;
    }
}

/* Moves the moments on, and leaves Adam's direction in the gradient's place. */
static void adam_direction(reference_tensor *t, const sw_group_config *c)
{
    double c1 = c->no_bias_correction ? 1 : 1 - pow(c->beta1, (double)t->step_count);
    double c2 = c->no_bias_correction ? 1 : 1 - pow(c->beta2, (double)t->step_count);
    for (int64_t i = 0; i < t->rows * t->columns; i++) {
        double g = t->gradient[i] + (c->coupled_decay ? c->weight_decay * t->weights[i] : 0);
        t->first[i] = c->beta1 * t->first[i] + (c->no_grad_averaging ? 1 : 1 - c->beta1) * g;
        t->second[i] = c->beta2 * t->second[i] + (1 - c->beta2) * g * g;
        t->gradient[i] = (t->first[i] / c1) / (sqrt(t->second[i] / c2) + c->eps);
    }
}

static void adamw(reference_tensor *t, const sw_group_config *c, double lr)
{
    adam_direction(t, c);
    for (int64_t i = 0; i < t->rows * t->columns; i++) {
        if (!c->coupled_decay) t->weights[i] *= 1 - lr * c->weight_decay;
        t->weights[i] -= lr * t->gradient[i];
    }
}

static void lamb(reference_tensor *t, const sw_group_config *c, double lr)
{
    int64_t count = t->rows * t->columns;
    adam_direction(t, c);
    for (int64_t i = 0; !c->coupled_decay && i < count; i++)
        t->gradient[i] += c->weight_decay * t->weights[i];
    double weights = norm_of(t->weights, count), update = norm_of(t->gradient, count);
    bool adapts = (c->weight_decay != 0 || c->always_adapt) && weights != 0 && update != 0;
    for (int64_t i = 0; i < count; i++)
        t->weights[i] -= lr * (adapts ? weights / update : 1) * t->gradient[i];
}

/* out [n, m] = a [n, n] times b [n, m] */
static void multiply(double *out, const double *a, const double *b, int64_t n, int64_t m)
{
    for (int64_t i = 0; i < n * m; i++) {
        out[i] = 0;
        for (int64_t k = 0; k < n; k++) out[i] += a[i / m * n + k] * b[k * m + i % m];
    }
}

/* Transposing changes nothing but the cost, as (X Xt) X = X (Xt X). */
static void newton_schulz(double *x, int64_t n, int64_t m)
{
    double *gram = zeros(n * n), *once = zeros(n * m), *twice = zeros(n * m);
    for (int round = 0; round < 5; round++) {
        for (int64_t i = 0; i < n * n; i++) {
            gram[i] = 0;
            for (int64_t k = 0; k < m; k++) gram[i] += x[i / n * m + k] * x[i % n * m + k];
        }
        multiply(once, gram, x, n, m);
        multiply(twice, gram, once, n, m);
        for (int64_t i = 0; i < n * m; i++)
            x[i] = 3.4445 * x[i] - 4.7750 * once[i] + 2.0315 * twice[i];
    }
    free(gram);
    free(once);
    free(twice);
}

static void muon(reference_tensor *t, const sw_group_config *c, double lr)
{
    int64_t count = t->rows * t->columns;
    double *x = t->gradient, rows = (double)t->rows, columns = (double)t->columns;
    for (int64_t i = 0; i < count; i++) {
        t->first[i] = c->momentum * t->first[i] + (1 - c->momentum) * x[i];
        x[i] = c->nesterov ? (1 - c->momentum) * x[i] + c->momentum * t->first[i] : t->first[i];
    }
    double norm = fmax(norm_of(x, count), c->eps);
    for (int64_t i = 0; i < count; i++) x[i] /= norm;
    newton_schulz(x, t->rows, t->columns);
    double scale =
        c->matches_adamw_rms ? 0.2 * sqrt(fmax(rows, columns)) : sqrt(fmax(1, rows / columns));
    for (int64_t i = 0; i < count; i++)
        t->weights[i] = t->weights[i] * (1 - lr * c->weight_decay) - lr * scale * x[i];
}

void reference_update(reference_tensor *self, const sw_group_config *group, double lr)
{
    void (*const rules[])(reference_tensor *, const sw_group_config *, double) = {
        [SW_SGD] = sgd, [SW_ADAMW] = adamw, [SW_LAMB] = lamb, [SW_MUON] = muon};
    rules[group->algorithm](self, group, lr);
}
