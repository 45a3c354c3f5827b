/* Streams the records of text, JSON, CSV and TSV files. Nothing here is collective. */
#ifndef SW_DATA_RECORDS_H
#define SW_DATA_RECORDS_H

#include <sys/stat.h>

#include "base/error.h"
#include "base/observer.h"

#define SW_MAX_RECORD_BYTES (64 << 20)
#define SW_MAX_JSON_DEPTH 64
#define SW_MAX_COLUMNS 16384

typedef enum sw_data_format {
    SW_FORMAT_AUTO, /* by the file's name, or else by how it starts */
    SW_FORMAT_TEXT,
    SW_FORMAT_JSON, /* JSON Lines, or an array */
    SW_FORMAT_CSV,
    SW_FORMAT_TSV,
    SW_FORMAT_RAW_TSV /* quotes are ordinary characters */
} sw_data_format;

/* What a record of a text file is. */
typedef enum sw_record_unit {
    SW_UNIT_LINE,
    SW_UNIT_PARAGRAPH,
    SW_UNIT_FILE
} sw_record_unit;

/* Their spellings, in that order. Each list ends with NULL. */
extern const char *const sw_data_format_names[];
extern const char *const sw_record_unit_names[];

typedef enum sw_sample_kind {
    /* Texts are joined with the end token after each and cut into full samples. A chat, or a prompt
     * with its completion, is one sample with labels. */
    SW_SAMPLES_CAUSAL,
    SW_SAMPLES_MASKED,         /* a text is split into samples of its own */
    SW_SAMPLES_LABELLED_TEXT,  /* a text or a pair of texts is one sample, with one label */
    SW_SAMPLES_LABELLED_TOKENS /* a list of words is one sample, with a label for each */
} sw_sample_kind;

static inline bool sw_kind_is_labelled(sw_sample_kind kind)
{
    return kind == SW_SAMPLES_LABELLED_TEXT || kind == SW_SAMPLES_LABELLED_TOKENS;
}

/* Which tokens of a chat take the loss. */
typedef enum sw_train_on {
    SW_TRAIN_ON_ASSISTANT,
    SW_TRAIN_ON_ALL
} sw_train_on;

/* Borrows its strings. What is zero is worked out from each file. Messages use the flags' names. */
typedef struct sw_data_source {
    const char *const *paths; /* files and folders; "-" is standard input */
    size_t path_count;
    sw_sample_kind kind;   /* what the records are for; a dataset takes it from its rules */
    int format;            /* sw_data_format */
    int record_unit;       /* sw_record_unit */
    const char *encoding;  /* as iconv names it, for files without a byte-order mark */
    const char *delimiter; /* one ASCII character, or "tab" */
    int64_t header_line;   /* from 1 */
    bool has_no_header;    /* a table's columns are then called "1", "2"... */
    const char *text_column, *prompt_column, *completion_column;
    const char *label_column, *pair_column;
    const char *chat_template; /* a file that replaces the model's template */
    int train_on;              /* sw_train_on */
    bool may_relabel;          /* a message about an unknown label offers --new-head */
    sw_observer observer;      /* is also told of all that is left out */
    /* Files and folders whose files are left out, under whatever name they come. */
    const char *const *held_out_paths;
    size_t held_out_count;
    bool is_for_evaluation; /* a folder with splits then gives a held-out one */
    /* Whether something in a folder is left out for being a run's output. May be NULL. */
    bool (*is_output)(const void *context, const char *path, const struct stat *info);
    const void *output_context;
} sw_data_source;

/* Refuses a flag that is for another kind of sample. */
sw_status sw_data_source_check(const sw_data_source *source);

/* Names for a message, each in quotes, with commas between them. Empty if there are none. */
typedef struct sw_column_names {
    char text[704];
} sw_column_names;

typedef enum sw_column_role {
    SW_COLUMN_USED = 1,
    SW_COLUMN_INPUT, /* used, as the second half of the prompt */
    SW_COLUMN_PASSED,
    SW_COLUMN_PASSED_TEXT /* beside a classifier's, and perhaps the second of a pair */
} sw_column_role;

/* Where a prompt ends and its completion starts. */
typedef enum sw_seam {
    SW_SEAM_FINE,
    SW_SEAM_AFTER_SPACE,
    SW_SEAM_WITHIN_WORD,
    SW_SEAM_COUNT
} sw_seam;

/* What reading a record showed, for sw_survey. */
typedef struct sw_record_notes {
    /* For each column a byte with its role, its name and a zero byte. Empty if nothing is new. */
    const char *column_list;
    size_t column_list_size;
    uint64_t implied_key; /* a hash of the JSON keys that were taken for lack of others */
    int64_t surrogate_count;
    sw_seam seam;
    bool has_prompt, has_blank_mask;
    bool is_chat;                     /* one that is taken as plain text */
    bool is_rendered, is_instruction; /* by the chat template; and from Alpaca's columns */
} sw_record_notes;

/* What a record's `text` is. */
typedef enum sw_record_form {
    SW_FORM_PLAIN,
    SW_FORM_CHAT,     /* JSON for the chat template */
    SW_FORM_LABELLED, /* `first_size` bytes, and for a pair then a space and the second text */
    SW_FORM_WORDS     /* each ends with a zero byte */
} sw_record_form;

/* Either `text` or `ids` is set. It lasts until the visitor returns. */
typedef struct sw_record {
    const char *text; /* valid UTF-8 */
    size_t text_size;
    sw_record_form form;
    /* A reader sets this on what is no record but the names of classes that a table's schema has,
     * ahead of that file's records. `text` is then JSON: {"column": ["name of 0", ...], ...}. */
    bool names_classes;
    /* Not 0 for a run of ids that is cut from an unbroken stream: the bits that its file has for
     * each. A reader hands these over in `text`, as int32_t. */
    int stream_id_bits;
    bool has_prompt; /* the text is a prompt of `prompt_size` bytes, and then its completion */
    size_t prompt_size;
    const int32_t *ids;
    const int32_t *labels; /* NULL, or as many as ids */
    const char *loss_mask; /* a static string: the key that the labels were made from, if any */
    size_t id_count;
    /* For a classifier: the name of the label's column, and then the label, or one for each word or
     * id. Each ends with a zero byte, and is as the file spells it. */
    const char *label_text;
    size_t label_text_size;
    size_t first_size; /* of a classifier's first text: in bytes, or for `ids` in tokens */
    sw_record_notes notes;
} sw_record;

typedef sw_status (*sw_record_visitor)(void *context, const sw_record *record);

/* Calls `visit` on each record in turn, and stops at the first failure, whose message it starts
 * with the file and line. A file without records is an error, unless a folder brought it.
 * Words come with spaces for their zero bytes. */
sw_status sw_records_visit(const sw_data_source *source, sw_record_visitor visit, void *context);

#endif
