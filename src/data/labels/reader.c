#include "data/labels/reader.h"

#include <inttypes.h>

#define GENERIC_NAME "LABEL_0" /* transformers' name for a first class that has none */

sw_status sw_label_reader_start(sw_label_reader *reader, const sw_data_source *source,
                                const sw_label_set *given)
{
    reader->source = source;
    if (!given) return SW_OK;
    reader->is_known = true;
    reader->is_regression = given->is_regression;
    for (int64_t i = 0; i < given->count; i++)
        SW_TRY(sw_classes_add(&reader->classes, given->names[i]));
    return SW_OK;
}

void sw_label_reader_free(sw_label_reader *reader)
{
    sw_classes_free(&reader->classes);
    sw_classes_free(&reader->schema_classes);
    sw_census_free(&reader->census);
    sw_buffer_free(&reader->schema);
}

sw_status sw_label_reader_take_schema(sw_label_reader *reader, const sw_raw_record *raw)
{
    reader->schema_file = raw->file;
    reader->is_schema_read = false;
    reader->schema.size = 0;
    return sw_buffer_append(&reader->schema, raw->record.text, raw->record.text_size);
}

static bool has_meaningful_names(const sw_classes *classes)
{
    return classes->number_count == 0 && sw_classes_count(classes) > 0 &&
           strcmp(sw_classes_name(classes, 0), GENERIC_NAME) != 0;
}

/* A schema's numbers go by their names if the classes have any of those, and else as they are. */
static sw_status read_schema(sw_label_reader *reader, const char *column)
{
    sw_classes *named = &reader->schema_classes;
    SW_TRY(sw_classes_read_schema(named, &reader->schema, column));
    reader->is_schema_read = true;
    reader->uses_schema = false;
    if (sw_classes_count(named) == 0 || reader->is_regression) return SW_OK;
    if (!reader->is_known && reader->census.label_count == 0) {
        reader->is_known = true;
        SW_TRY(sw_classes_read_schema(&reader->classes, &reader->schema, column));
    }
    reader->uses_schema = !reader->is_known;
    for (int32_t i = 0; i < sw_classes_count(named) && !reader->uses_schema; i++) {
        sw_spelling name;
        SW_TRY(sw_spelling_read(sw_classes_name(named, i), &name));
        reader->uses_schema = sw_classes_find(&reader->classes, &name) != SW_NO_CLASS;
    }
    if (!reader->uses_schema && has_meaningful_names(&reader->classes))
        sw_observer_noticef(&reader->source->observer,
                            "warning: %s: its classes %s are taken, in this order, for %s",
                            reader->schema_file, sw_classes_describe(named).text,
                            sw_classes_describe(&reader->classes).text);
    return SW_OK;
}

/* Replaces a number with the name that the file's schema has for it. */
static sw_status apply_schema(sw_label_reader *reader, const char *column, sw_spelling *label)
{
    const sw_classes *named = &reader->schema_classes;
    if (!reader->is_schema_read) SW_TRY(read_schema(reader, column));
    if (sw_classes_count(named) == 0 || !label->is_whole) return SW_OK;
    if (label->number == -1) return sw_spelling_read("", label);
    if (label->number < 0 || label->number >= sw_classes_count(named))
        return SW_FAIL(SW_ERR_INPUT, "the label %s is none of the %d classes in the file's schema",
                       label->name, sw_classes_count(named));
    if (!reader->uses_schema) return SW_OK;
    return sw_spelling_read(sw_classes_name(named, (int32_t)label->number), label);
}

static sw_status read_value(const sw_spelling *label, sw_label *out)
{
    if (label->is_number) out->index = 0;
    if (label->is_number || sw_name_means_no_number(label->name)) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "the label \"%s\" is no number, and this is a regression",
                   label->name);
}

static int32_t find_class(sw_label_reader *reader, const sw_spelling *label)
{
    const sw_classes *classes = &reader->classes;
    int32_t count = sw_classes_count(classes), index = sw_classes_find(classes, label);
    if (index != SW_NO_CLASS) return index;
    bool is_true = strcmp(label->key, "true") == 0;
    if (count == 2 && (is_true || strcmp(label->key, "false") == 0)) {
        reader->has_guessed_truth |= has_meaningful_names(classes);
        return is_true;
    }
    if (classes->number_count > 0 || !label->is_whole || label->number < 0 ||
        label->number >= count)
        return SW_NO_CLASS;
    reader->by_index_count++;
    reader->zero_index_count += label->number == 0;
    return (int32_t)label->number;
}

static sw_status match(sw_label_reader *reader, const sw_spelling *label, sw_label *out)
{
    const sw_classes *classes = &reader->classes;
    int32_t index = find_class(reader, label), count = sw_classes_count(classes);
    if (index != SW_NO_CLASS) out->index = index;
    bool has_only_numbers = classes->number_count == (size_t)count;
    if (index != SW_NO_CLASS || label->number == -1 ||
        (has_only_numbers && sw_name_means_no_number(label->name)))
        return SW_OK;
    char indexes[48] = "";
    if (label->is_number && classes->number_count == 0)
        snprintf(indexes, sizeof indexes, ", or by number 0 to %d", count - 1);
    return SW_FAIL(SW_ERR_INPUT,
                   "the label \"%s\" is unknown: the classes of the model or its training data "
                   "are %s%s; correct the label, or take the record out%s",
                   label->name, sw_classes_describe(classes).text, indexes,
                   reader->source->may_relabel
                       ? "; --new-head trains a new output layer for the data's own labels"
                       : "");
}

/* Whoever tokenized a record has made its label an index, whatever numbers the classes are called.
 * Classes such as -1, 0 and 1 may have been found in such records, and so still go by name. */
static bool is_index(const sw_label_reader *reader, const sw_raw_record *place,
                     const sw_spelling *label, bool is_tokenized)
{
    bool is_renamed = place->file == reader->schema_file && reader->uses_schema;
    return is_tokenized && !is_renamed && label->is_whole && label->number >= 0 &&
           reader->classes.index_count == (size_t)sw_classes_count(&reader->classes);
}

static sw_status take_index(const sw_label_reader *reader, const sw_spelling *label, sw_label *out)
{
    int32_t count = sw_classes_count(&reader->classes);
    if (label->number >= count)
        return SW_FAIL(SW_ERR_INPUT,
                       "the label \"%s\" is unknown: beside input_ids, a number from 0 to %d gives "
                       "one of the classes %s",
                       label->name, count - 1, sw_classes_describe(&reader->classes).text);
    out->index = (int32_t)label->number;
    return SW_OK;
}

sw_status sw_label_reader_read(sw_label_reader *reader, const sw_raw_record *place,
                               const char *column, const char *text, bool is_tokenized,
                               sw_label *out)
{
    sw_spelling label;
    *out = (sw_label){SW_NO_LABEL, 0};
    SW_TRY(sw_spelling_read(text, &label));
    bool is_tag = reader->source->kind == SW_SAMPLES_LABELLED_TOKENS;
    if (is_tag && label.number == SW_NO_LABEL) return SW_OK;
    if (is_tag && label.is_number && !label.is_whole)
        return SW_FAIL(SW_ERR_INPUT, "the tag %s is neither a name nor a whole number", label.name);
    if (place->file == reader->schema_file) SW_TRY(apply_schema(reader, column, &label));

    out->value = (float)label.number;
    if (label.name[0] && strcmp(label.name, "NaN") != 0) {
        reader->present_count++;
        reader->minus_one_count += label.number == -1;
        if (!reader->is_known)
            return sw_census_add(&reader->census, &label, place, is_tokenized, &out->index);
        if (reader->is_regression)
            SW_TRY(read_value(&label, out));
        else if (is_index(reader, place, &label, is_tokenized))
            SW_TRY(take_index(reader, &label, out));
        else
            SW_TRY(match(reader, &label, out));
    }
    reader->missing_count += out->index == SW_NO_LABEL;
    return SW_OK;
}

sw_status sw_label_reader_settle(sw_label_reader *reader)
{
    const sw_data_source *source = reader->source;
    sw_classes *classes = &reader->classes;
    char label[256];
    sw_source_label(source, label, sizeof label);
    sw_spelling minus_one;
    SW_TRY(sw_spelling_read("-1", &minus_one));
    if (reader->minus_one_count == reader->present_count &&
        (reader->present_count == 0 || sw_classes_find(classes, &minus_one) == SW_NO_CLASS))
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has no labels: all are blank or -1, as in a test set whose answers are "
                       "kept back",
                       label);
    if (reader->by_index_count > 0 && reader->zero_index_count == 0 &&
        sw_classes_count(classes) > 2 && source->kind == SW_SAMPLES_LABELLED_TEXT)
        sw_observer_noticef(&source->observer,
                            "warning: %s: no label is 0, and numbers count the classes from 0, so "
                            "that 1 is \"%s\"",
                            label, sw_classes_name(classes, 1));
    if (reader->has_guessed_truth)
        sw_observer_noticef(&source->observer,
                            "warning: %s: false is taken for \"%s\", and true for \"%s\"", label,
                            sw_classes_name(classes, 0), sw_classes_name(classes, 1));
    if (!reader->is_known) {
        SW_TRY(sw_census_settle(&reader->census, source, classes));
        reader->is_regression = sw_classes_count(classes) == 0;
    }
    return sw_classes_count(classes) == 0 ? sw_classes_add(classes, GENERIC_NAME) : SW_OK;
}

sw_label sw_label_reader_resolve(sw_label_reader *reader, sw_label label)
{
    if (!reader->is_known && label.index != SW_NO_LABEL) {
        label.index = label.index < 0 ? 0 : reader->census.entries[label.index].class_index;
        reader->missing_count += label.index == SW_NO_LABEL;
    }
    if (!reader->is_regression) label.value = 0;
    return label;
}
