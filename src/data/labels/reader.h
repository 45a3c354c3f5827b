/* Turns labels as records spell them into classes, or into a regression's values. The classes are
 * those that were given, or else those of the first schema, or else what the labels themselves
 * show, which is known only after the last of them. */
#ifndef SW_DATA_LABELS_READER_H
#define SW_DATA_LABELS_READER_H

#include "data/dataset.h"
#include "data/labels/census.h"

/* `index` is SW_NO_LABEL for none. It is a class once the label has been resolved. */
typedef struct sw_label {
    int32_t index;
    float value;
} sw_label;

/* Start from {0}. */
typedef struct sw_label_reader {
    const sw_data_source *source;
    bool is_known, is_regression; /* unless known from the start, the census decides */
    sw_classes classes;
    sw_census census;
    /* The file whose schema names its classes */
    const char *schema_file;
    sw_buffer schema;
    sw_classes schema_classes;
    bool is_schema_read, uses_schema;
    /* What is worth telling */
    int64_t present_count, minus_one_count, missing_count;
    int64_t by_index_count, zero_index_count;
    bool has_guessed_truth;
} sw_label_reader;

/* Borrows the source. `given` may be NULL. */
sw_status sw_label_reader_start(sw_label_reader *reader, const sw_data_source *source,
                                const sw_label_set *given);
void sw_label_reader_free(sw_label_reader *reader);

/* Takes a record that `names_classes`. */
sw_status sw_label_reader_take_schema(sw_label_reader *reader, const sw_raw_record *raw);
/* Reads one label of the record at `place`. */
sw_status sw_label_reader_read(sw_label_reader *reader, const sw_raw_record *place,
                               const char *column, const char *text, bool is_tokenized,
                               sw_label *out);

/* After the last label, this settles `classes`, and then labels can be resolved. */
sw_status sw_label_reader_settle(sw_label_reader *reader);
sw_label sw_label_reader_resolve(sw_label_reader *reader, sw_label label);

#endif
