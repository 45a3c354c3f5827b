/* The records of a classifier: a text or a pair with its label, or words with their tags. */
#ifndef SW_DATA_READERS_LABELLED_H
#define SW_DATA_READERS_LABELLED_H

#include "data/readers/columns.h"

/* Whether one of the names is a label's or a text's that the choice looks for. */
bool sw_labelled_columns_are_mentioned(const sw_data_source *source, const char *const *names,
                                       size_t count);
/* Sets only the label in `out`. */
sw_status sw_labelled_choose_label(const sw_data_source *source, const char *const *names,
                                   size_t count, sw_columns *out);
/* Sets the label, the text and any second text. */
sw_status sw_labelled_choose(const sw_data_source *source, const char *const *names, size_t count,
                             sw_columns *out);

/* Sets the label text of `out`, and counts its labels. */
sw_status sw_labelled_read_labels(const sw_data_source *source, const sw_fields *fields,
                                  size_t column, sw_record_parts *parts, size_t *count,
                                  sw_record *out);
/* Makes all of a record, with its column list. */
sw_status sw_labelled_read(const sw_data_source *source, const sw_fields *fields,
                           const sw_columns *columns, sw_record_parts *parts, sw_record *out);

#endif
