#include "data/labels/census.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define MAX_GRADES 20        /* whole numbers with a point that are classes even with gaps */
#define MAX_RARE_CLASSES 500 /* more, with under two labels each, are refused */
#define MIN_RARE_CLASSES 10  /* as many get a warning */
#define LIST_SEPARATORS ",;|"
#define REGRESSION_ADVICE "for a regression, set \"num_labels\" to 1 in config.json"

/* A class on its way to being sorted. */
typedef struct candidate {
    const char *name;
    sw_census_entry *entry;
} candidate;

typedef struct settling {
    sw_census *census;
    const sw_data_source *source;
    char label[256];
    candidate *found; /* sorted: numbers, and then names */
    size_t count, number_count;
} settling;

static const char *name_of(const sw_census *census, const sw_census_entry *entry)
{
    return census->names.data + entry->name_start;
}

static sw_status add_entry(sw_census *census, const sw_spelling *label, const sw_raw_record *place)
{
    size_t index = census->by_key.count;
    SW_TRY(sw_reserve(&census->entries, &census->capacity, index + 1, sizeof *census->entries));
    census->entries[index] =
        (sw_census_entry){census->names.size, label->is_number, label->number, SW_NO_LABEL, *place};
    /* A code such as 007 keeps its zeros. */
    bool is_code = !label->name[strspn(label->name, "0123456789")];
    const char *name = label->is_number && !is_code ? label->key : label->name;
    SW_TRY(sw_buffer_append(&census->names, name, strlen(name) + 1));
    return sw_string_map_set(&census->by_key, label->key, strlen(label->key), (int64_t)index);
}

static sw_status refuse_class_count(void)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "there are more different labels than the limit of %d classes; see "
                   "--label-column, or " REGRESSION_ADVICE,
                   SW_MAX_CLASSES);
}

sw_status sw_census_add(sw_census *census, const sw_spelling *label, const sw_raw_record *place,
                        bool is_tokenized, int32_t *entry)
{
    census->label_count++;
    census->number_count += label->is_number;
    census->pointed_count += label->has_point;
    census->untokenized_count += !is_tokenized;
    *entry = SW_NO_CLASS;
    if (label->is_number && !label->is_whole) {
        if (census->fraction_count++ == 0)
            snprintf(census->first_fraction, sizeof census->first_fraction, "%.31s", label->name);
        return SW_OK;
    }
    const sw_string_entry *known =
        sw_string_map_find(&census->by_key, label->key, strlen(label->key));
    if (known) {
        *entry = (int32_t)known->value;
        if (label->is_number || census->other_spelling[0] ||
            strcmp(label->name, name_of(census, &census->entries[*entry])) == 0)
            return SW_OK;
        memcpy(census->other_spelling, label->name, strlen(label->name) + 1);
        census->respelled_entry = *entry;
        return SW_OK;
    }
    if (census->by_key.count >= SW_MAX_CLASSES && !sw_name_means_no_number(label->name)) {
        census->has_overflowed = true;
        return label->is_number ? SW_OK : refuse_class_count();
    }
    *entry = (int32_t)census->by_key.count;
    return add_entry(census, label, place);
}

static int by_order(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->entry->is_number != b->entry->is_number) return a->entry->is_number ? -1 : 1;
    if (a->entry->is_number) return a->entry->number < b->entry->number ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Among numbers, NA and the like are no classes. */
static sw_status gather(settling *job)
{
    sw_census *census = job->census;
    size_t entry_count = census->by_key.count, name_count = 0;
    job->found = sw_calloc(entry_count + 1, sizeof *job->found);
    if (!job->found) return SW_ERR_MEMORY;
    for (size_t i = 0; i < entry_count; i++) {
        sw_census_entry *entry = &census->entries[i];
        job->found[i] = (candidate){name_of(census, entry), entry};
        job->number_count += entry->is_number;
        name_count += !entry->is_number && !sw_name_means_no_number(job->found[i].name);
    }
    qsort(job->found, entry_count, sizeof *job->found, by_order);
    job->count = name_count == 0 && census->number_count > 0 ? job->number_count : entry_count;
    return SW_OK;
}

static sw_status check_names(const settling *job)
{
    const candidate *odd = NULL;
    bool has_only_digits = true;
    for (const candidate *next = job->found + job->number_count; next < job->found + job->count;
         next++) {
        if (sw_name_means_no_number(next->name)) continue;
        has_only_digits &= sw_name_is_broken_number(next->name);
        if (!odd || next->entry < odd->entry) odd = next;
    }
    if (!odd) return SW_OK;
    sw_status status = SW_OK;
    if (has_only_digits)
        status = SW_FAIL(
            SW_ERR_INPUT,
            "the label \"%s\" has a comma or a space; write a number with a decimal point and "
            "nothing between its digits, and give one label a record, since "
            "multi-label classification is not implemented",
            odd->name);
    else if (job->census->fraction_count > 0)
        status = SW_FAIL(SW_ERR_INPUT,
                         "the label \"%s\" is no number, and others are real numbers, as for a "
                         "regression; give all numbers, or all names",
                         odd->name);
    else if (job->number_count > (job->found[0].entry->number == -1))
        sw_observer_noticef(&job->source->observer,
                            "warning: %s: the labels mix numbers and names, such as %s and \"%s\"; "
                            "each is a class of its own",
                            job->label, job->found[0].name, odd->name);
    return status == SW_OK ? SW_OK : sw_raw_record_blame(&odd->entry->first, status);
}

static bool has_gaps(const settling *job)
{
    double span = job->found[job->count - 1].entry->number - job->found[0].entry->number;
    return span + 1 != (double)job->count;
}

/* pandas writes a point after every whole number of a column that has a blank. */
static bool is_regression(const settling *job)
{
    const sw_census *census = job->census;
    if (census->fraction_count > 0) return true;
    if (job->count != job->number_count || census->pointed_count != census->number_count ||
        job->source->kind != SW_SAMPLES_LABELLED_TEXT || job->count <= MAX_GRADES)
        return false;
    return census->has_overflowed || has_gaps(job) || fabs(job->found[0].entry->number) > 1;
}

/* Data sets mark what has no label with -1, and sentiments run from -1 to 1. */
static void weigh_minus_one(settling *job)
{
    if (job->number_count == 0 || job->found[0].entry->number != -1) return;
    if (job->count == job->number_count && job->count > 1 &&
        job->found[job->count - 1].entry->number <= 1) {
        if (job->found[1].entry->number == 0)
            sw_observer_noticef(&job->source->observer,
                                "warning: %s: -1 is taken for a class; if it marks what has no "
                                "label, leave those labels blank",
                                job->label);
        return;
    }
    job->number_count--;
    memmove(job->found, job->found + 1, --job->count * sizeof *job->found);
}

static sw_status check_class_count(const settling *job)
{
    const sw_census *census = job->census;
    if (census->has_overflowed) return SW_FAIL_WITHIN(refuse_class_count(), "%s", job->label);
    if (job->count == 0)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has no labels: all are blank or -1, as in a test set whose answers are "
                       "kept back",
                       job->label);
    if (job->count == 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: every label is \"%s\", and a classifier needs two classes or more; "
                       "give the files of the other classes too, or see --label-column",
                       job->label, job->found[0].name);
    if (job->count < MIN_RARE_CLASSES || 2 * (int64_t)job->count <= census->label_count)
        return SW_OK;
    sw_status status =
        SW_FAIL(SW_ERR_INPUT,
                "%s: %" PRId64 " labels make %zu classes, so they look like ids, texts or "
                "amounts; see --label-column, or " REGRESSION_ADVICE,
                job->label, census->label_count, job->count);
    if (job->count > MAX_RARE_CLASSES) return status;
    sw_observer_noticef(&job->source->observer, "warning: %s", sw_last_error());
    return SW_OK;
}

/* Whoever tokenized a record has made its label an index already. */
static bool are_indexes(const settling *job)
{
    return job->census->untokenized_count == 0 && job->count == job->number_count &&
           job->found[0].entry->number >= 0 &&
           job->found[job->count - 1].entry->number < SW_MAX_CLASSES;
}

/* Records with ids would later be read by index, and the others by name. */
static sw_status check_numbers_agree(const settling *job)
{
    const sw_census *census = job->census;
    bool is_mixed =
        census->untokenized_count > 0 && census->untokenized_count < census->label_count;
    double lowest = job->found[0].entry->number;
    if (!is_mixed || job->count != job->number_count || lowest < 0 ||
        (lowest == 0 && !has_gaps(job)))
        return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "%s: a label beside input_ids is a class's index, and one beside a text is its "
                   "name; to mix such records, number the classes from 0 without a gap",
                   job->label);
}

static bool is_boolean(const char *name)
{
    return strcasecmp(name, "true") == 0 || strcasecmp(name, "false") == 0;
}

static sw_status name_classes(const settling *job, sw_classes *classes)
{
    candidate *found = job->found;
    SW_TRY(check_numbers_agree(job));
    if (job->count == 2 && is_boolean(found[0].name) && is_boolean(found[1].name)) {
        for (int i = 0; i < 2; i++)
            found[i].entry->class_index = strcasecmp(found[i].name, "true") == 0;
        SW_TRY(sw_classes_add(classes, "False"));
        return sw_classes_add(classes, "True");
    }
    for (candidate *next = found; next < found + job->count; next++) {
        while (are_indexes(job) && sw_classes_count(classes) < next->entry->number) {
            char number[16];
            snprintf(number, sizeof number, "%d", sw_classes_count(classes));
            SW_TRY(sw_classes_add(classes, number));
        }
        next->entry->class_index = sw_classes_count(classes);
        SW_TRY(sw_classes_add(classes, next->name));
    }
    return SW_OK;
}

/* Whether the name starts with that of another class, and then a separator. */
static bool joins_classes(const char *name, const sw_classes *classes)
{
    char first[SW_MAX_LABEL_BYTES + 1];
    size_t size = strcspn(name, LIST_SEPARATORS);
    snprintf(first, sizeof first, "%.*s", (int)size, name);
    sw_spelling spelling;
    return name[size] && sw_spelling_read(first, &spelling) == SW_OK &&
           sw_classes_find(classes, &spelling) != SW_NO_CLASS;
}

static void tell_guesses(const settling *job, const sw_classes *classes)
{
    const sw_census *census = job->census;
    const sw_observer *observer = &job->source->observer;
    if (census->other_spelling[0])
        sw_observer_noticef(observer,
                            "warning: %s: labels that differ only in case are one class, such as "
                            "\"%s\" and \"%s\"",
                            job->label, name_of(census, &census->entries[census->respelled_entry]),
                            census->other_spelling);
    if (job->source->kind != SW_SAMPLES_LABELLED_TEXT) return;
    if (census->pointed_count > 0 && job->count > 2)
        sw_observer_noticef(
            observer, "%s: the labels are all whole, and taken for %zu classes; " REGRESSION_ADVICE,
            job->label, job->count);
    for (size_t i = job->number_count; i < job->count; i++) {
        if (!joins_classes(job->found[i].name, classes)) continue;
        sw_observer_noticef(observer,
                            "warning: %s: \"%s\" looks like several labels, and is taken for one "
                            "class: multi-label classification is not implemented",
                            job->label, job->found[i].name);
        return;
    }
}

/* A stray 0.5 among classes, or 1.200 for twelve hundred. */
static void tell_of_few_fractions(const settling *job)
{
    const sw_census *census = job->census;
    if (census->fraction_count > 0 && 4 * census->fraction_count < census->number_count &&
        census->pointed_count < census->number_count)
        sw_observer_noticef(&job->source->observer,
                            "warning: %s: most labels are whole, and %" PRId64
                            " with a fraction, such as %s, make this a regression",
                            job->label, census->fraction_count, census->first_fraction);
}

static sw_status settle(settling *job, sw_classes *classes)
{
    SW_TRY(gather(job));
    SW_TRY(check_names(job));
    if (is_regression(job)) {
        tell_of_few_fractions(job);
        for (size_t i = 0; i < job->count; i++) job->found[i].entry->class_index = 0;
        return SW_OK;
    }
    weigh_minus_one(job);
    SW_TRY(check_class_count(job));
    SW_TRY(name_classes(job, classes));
    tell_guesses(job, classes);
    return SW_OK;
}

sw_status sw_census_settle(sw_census *census, const sw_data_source *source, sw_classes *classes)
{
    settling job = {.census = census, .source = source};
    sw_source_label(source, job.label, sizeof job.label);
    sw_status status = settle(&job, classes);
    sw_free(job.found);
    return status;
}

void sw_census_free(sw_census *census)
{
    sw_string_map_free(&census->by_key);
    sw_free(census->entries);
    sw_buffer_free(&census->names);
}
