/* Works out the classes of data that comes without any. Only all of its labels show whether 4.0 is
 * a class, or -1 is, so they are gathered first. Start from {0}. */
#ifndef SW_DATA_LABELS_CENSUS_H
#define SW_DATA_LABELS_CENSUS_H

#include "data/labels/classes.h"
#include "data/readers/readers.h"

typedef struct sw_census_entry {
    size_t name_start; /* in `names`: the first spelling */
    bool is_number;
    double number;
    int32_t class_index; /* once settled; SW_NO_LABEL if it stands for no label */
    sw_raw_record first; /* only for its place */
} sw_census_entry;

typedef struct sw_census {
    sw_string_map by_key;
    sw_census_entry *entries; /* of names and whole numbers, in the order of the map */
    size_t capacity;
    sw_buffer names;
    int64_t label_count, number_count, pointed_count, fraction_count, untokenized_count;
    char first_fraction[32];
    bool has_overflowed; /* with whole numbers, which may yet be a regression's */
    char other_spelling[SW_MAX_LABEL_BYTES + 1]; /* the first that was merged, of this entry: */
    int32_t respelled_entry;
} sw_census;

/* `*entry` is SW_NO_CLASS for a number that has none. */
sw_status sw_census_add(sw_census *census, const sw_spelling *label, const sw_raw_record *place,
                        bool is_tokenized, int32_t *entry);
/* Fills `classes`, or leaves them empty for a regression. Refuses labels that are plainly neither,
 * and tells the source's observer of each guess. */
sw_status sw_census_settle(sw_census *census, const sw_data_source *source, sw_classes *classes);
void sw_census_free(sw_census *census);

#endif
