/* Sees all records in order, and gathers what their user should know: which columns were used and
 * which passed over, and what was mended or looks like a mistake. */
#ifndef SW_DATA_SURVEY_H
#define SW_DATA_SURVEY_H

#include "data/readers/readers.h"

/* Start from {0}. */
typedef struct sw_survey {
    sw_column_names used, passed;
    sw_column_names inputs;            /* used, as the second half of prompts */
    sw_column_names targets, contexts; /* passed over, though their names say that they matter */
    sw_column_names texts, chats; /* passed over too: a classifier's other texts, and whole chats */
    int64_t surrogate_count, chat_count, blank_mask_count;
    int64_t rendered_count, instruction_count; /* chats, and those made of Alpaca's columns */
    int64_t pair_count;                        /* prompts with completions that are strings */
    bool has_template;
    int64_t seam_counts[SW_SEAM_COUNT];

    sw_buffer last_columns;
    bool uses_chat_name; /* one of those, such as "messages" */
    const char *file;
    int64_t first_line;
    uint64_t implied_key;
} sw_survey;

/* Fills in the notes that depend on a record's text. Any thread may do that. */
void sw_record_note_text(sw_record *record);

/* Refuses a record that only its place shows to be wrong. */
sw_status sw_survey_add(sw_survey *survey, const sw_raw_record *raw, const sw_record_notes *notes);
/* Tells the source's observer of all but the plain lists of columns. */
void sw_survey_tell(const sw_survey *survey, const sw_data_source *source);
void sw_survey_free(sw_survey *survey);

#endif
