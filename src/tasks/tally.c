#include "tasks/tally.h"

#include <math.h>

#include "base/exact_sum.h"
#include "base/memory.h"

enum {
    SUM_X,
    SUM_Y,
    SUM_XX,
    SUM_YY,
    SUM_XY,
    SUM_COUNT
};

typedef struct matches {
    int64_t labelled, predicted, correct;
} matches;

struct sw_tally {
    bool is_per_sample, has_values, has_entities;
    int64_t label_count, correct_count;
    sw_exact_sum sums[SUM_COUNT];
    int64_t match_count;
    matches matches[]; /* of each class, or one of all entities */
};

/* O is outside any entity. The others start one (B), go on with it (I), end it (E, L), or are all
 * of it (S, U). */
static bool is_entity_tag(const char *name)
{
    return strcmp(name, "O") == 0 ||
           (name[0] && strchr("BIELSU", name[0]) && (!name[1] || name[1] == '-'));
}

static bool are_entity_tags(const sw_label_set *labels)
{
    for (int64_t i = 0; i < labels->count; i++)
        if (!is_entity_tag(labels->names[i])) return false;
    return true;
}

const char *sw_tally_odd_tag(const sw_label_set *labels)
{
    const char *odd = NULL;
    bool has_entities = false;
    for (int64_t i = 0; i < labels->count; i++) {
        if (!is_entity_tag(labels->names[i])) odd = labels->names[i];
        has_entities |= strncmp(labels->names[i], "B-", 2) == 0;
    }
    return has_entities ? odd : NULL;
}

size_t sw_tally_bytes(const sw_tally *tally)
{
    return sizeof *tally + (size_t)tally->match_count * sizeof(matches);
}

sw_status sw_tally_create(const sw_arch_facts *facts, const sw_label_set *labels, sw_tally **out)
{
    sw_tally start = {.is_per_sample = facts->head == SW_HEAD_SEQUENCE};
    start.has_values = labels && labels->is_regression;
    start.has_entities = labels && !start.is_per_sample && are_entity_tags(labels);
    if (labels && !start.has_values) start.match_count = start.has_entities ? 1 : labels->count;
    *out = sw_calloc(1, sw_tally_bytes(&start));
    if (!*out) return SW_ERR_MEMORY;
    **out = start;
    return SW_OK;
}

static void add_value(sw_tally *tally, double x, double y)
{
    const double terms[SUM_COUNT] = {x, y, x * x, y * y, x * y};
    for (int i = 0; i < SUM_COUNT; i++) sw_exact_sum_add(&tally->sums[i], terms[i]);
}

/* Whether no entity holds both of two neighbouring tags. */
static bool lie_apart(const char *before, const char *tag)
{
    return strchr("OELSU", before[0]) || strchr("OBSU", tag[0]) || strcmp(before + 1, tag + 1) != 0;
}

typedef struct entity_walk {
    const char *label, *prediction; /* the last word's */
    bool is_matched;                /* both are in entities with the same start and type */
} entity_walk;

static void walk_on(entity_walk *walk, matches *entities, const char *label, const char *prediction)
{
    bool label_breaks = lie_apart(walk->label, label);
    bool prediction_breaks = lie_apart(walk->prediction, prediction);
    bool label_starts = label_breaks && label[0] != 'O';
    bool prediction_starts = prediction_breaks && prediction[0] != 'O';
    entities->correct += walk->is_matched && label_breaks && prediction_breaks;
    entities->labelled += label_starts;
    entities->predicted += prediction_starts;
    if (label_breaks || prediction_breaks)
        walk->is_matched =
            label_starts && prediction_starts && strcmp(label + 1, prediction + 1) == 0;
    walk->label = label;
    walk->prediction = prediction;
}

/* Gives the score after the sample's last. */
static const sw_row_score *add_sample(sw_tally *tally, const sw_label_set *names,
                                      const int32_t *labels, int64_t count,
                                      const sw_row_score *score)
{
    entity_walk walk = {"O", "O", false};
    for (int64_t i = 0; i < count; i++) {
        if (labels[i] == SW_NO_LABEL) continue;
        float prediction = score++->prediction;
        bool is_correct = prediction == (float)labels[i];
        tally->correct_count += is_correct;
        /* Logits that aren't finite predict nothing, and the loss tells of them. */
        if (!names || !(prediction >= 0 && prediction < (float)names->count)) continue;
        if (tally->has_entities) {
            walk_on(&walk, tally->matches, names->names[labels[i]], names->names[(int)prediction]);
        } else {
            tally->matches[labels[i]].labelled++;
            tally->matches[labels[i]].correct += is_correct;
            tally->matches[(int)prediction].predicted++;
        }
    }
    if (tally->has_entities) walk_on(&walk, tally->matches, "O", "O");
    return score;
}

void sw_tally_add(sw_tally *tally, const sw_label_set *labels, const sw_batch *batch,
                  const sw_batch_result *result)
{
    const sw_row_score *score = result->scores;
    tally->label_count += result->label_count;
    for (int64_t i = 0; i < batch->sample_count; i++) {
        if (tally->has_values)
            add_value(tally, score++->prediction, batch->values[i]);
        else if (tally->is_per_sample)
            score = add_sample(tally, labels, batch->labels + i, 1, score);
        else
            score = add_sample(tally, labels, batch->labels + batch->offsets[i],
                               batch->offsets[i + 1] - batch->offsets[i], score);
    }
}

void sw_tally_merge(void *into, const void *from, size_t size_bytes)
{
    (void)size_bytes;
    sw_tally *tally = into;
    const sw_tally *other = from;
    tally->label_count += other->label_count;
    tally->correct_count += other->correct_count;
    for (int i = 0; i < SUM_COUNT; i++) sw_exact_sum_merge(&tally->sums[i], &other->sums[i]);
    for (int64_t i = 0; i < tally->match_count; i++) {
        tally->matches[i].labelled += other->matches[i].labelled;
        tally->matches[i].predicted += other->matches[i].predicted;
        tally->matches[i].correct += other->matches[i].correct;
    }
}

static double f1_of(const sw_tally *tally)
{
    double sum = 0, count = 0;
    for (int64_t i = 0; i < tally->match_count; i++) {
        matches one = tally->matches[i];
        if (one.labelled + one.predicted == 0) continue;
        sum += 2 * (double)one.correct / (double)(one.labelled + one.predicted);
        count++;
    }
    return count ? sum / count : NAN;
}

static double pearson_of(const sw_tally *tally)
{
    double mean[SUM_COUNT];
    for (int i = 0; i < SUM_COUNT; i++)
        mean[i] = sw_exact_sum_value(&tally->sums[i]) / (double)tally->label_count;
    double x_variance = mean[SUM_XX] - mean[SUM_X] * mean[SUM_X];
    double y_variance = mean[SUM_YY] - mean[SUM_Y] * mean[SUM_Y];
    /* What is left of a constant's is rounding. */
    if (!(x_variance > 0x1p-46 * mean[SUM_XX] && y_variance > 0x1p-46 * mean[SUM_YY])) return NAN;
    return (mean[SUM_XY] - mean[SUM_X] * mean[SUM_Y]) / sqrt(x_variance * y_variance);
}

sw_scores sw_tally_scores(const sw_tally *tally)
{
    if (tally->label_count == 0) return (sw_scores){NAN, NAN, NAN};
    if (tally->has_values) return (sw_scores){NAN, NAN, pearson_of(tally)};
    return (sw_scores){(double)tally->correct_count / (double)tally->label_count, f1_of(tally),
                       NAN};
}
