/* The model that a job starts from, without its weights. Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_SOURCE_H
#define SW_TRAIN_SOURCE_SOURCE_H

#include "base/file.h"
#include "data/tokenizer.h"
#include "models/arch.h"
#include "train/settings.h"
#include "train/source/adapter.h"
#include "train/source/carried.h"

typedef struct sw_source {
    sw_path folder;    /* empty for a preset; for an adapter, that of its base once it is open */
    sw_buffer headers; /* of its weights, if the caller has read them already */
    bool is_follower;  /* set by a caller that learns `is_untied` and `carried` from another rank */
    bool is_untied;    /* by its stored head, against the config */
    bool is_resized;   /* the vocabulary is not that of the folder's config */
    bool shows_training; /* set by a caller that shows the data as training would read it */
    sw_source_adapter adapter;
    sw_arch *arch;
    const sw_task *task;
    sw_label_set *labels;    /* NULL unless the task has named labels */
    bool awaits_labels;      /* the head is new, and they are to come from the data */
    bool has_new_labels;     /* they did */
    sw_tokenizer *tokenizer; /* NULL if there is none */
    int32_t end_id;          /* what ends a text, or SW_NO_TOKEN */
    int64_t seq_len;         /* of the longest sample allowed */
    sw_carried carried;      /* empty unless the settings have an `out` */
} sw_source;

/* Reads the rest of a zeroed `source` from its folder, which the caller has located. A preset
 * learns its vocabulary from the settings' data, if there is any. Release it with
 * sw_source_close() whatever the outcome. */
sw_status sw_source_open(sw_source *source, const sw_settings *settings,
                         const sw_observer *observer);
/* The same for a preset, which takes `vocab` unless that is empty, and else leaves there what it
 * has learned. */
sw_status sw_source_open_preset(sw_source *source, const sw_settings *settings,
                                const sw_observer *observer, sw_buffer *vocab);
/* For an open follower whose leader `is_untied`. */
sw_status sw_source_untie(sw_source *source, const sw_settings *settings);
/* For an open source that `awaits_labels`. Copies them. */
sw_status sw_source_adopt_labels(sw_source *source, const sw_settings *settings,
                                 const sw_label_set *labels);
/* Gives an open source a row for each of its tokenizer's tokens. */
sw_status sw_source_grow(sw_source *source, const sw_settings *settings);
void sw_source_close(sw_source *source);

/* Refuses a folder as sw_source_open() would, as far as that shows without its weights. `settings`
 * is an sw_settings, or NULL to only warn of a head that needs --task. Fits sw_hub_options. */
sw_status sw_source_check(const void *settings, const char *folder, const sw_observer *observer);

/* Where the tokenizer and the chat template come from. Empty for a preset. */
const char *sw_source_tokenizer_folder(const sw_source *source);

/* Whether the model may get new labels and rows for what its data has. */
bool sw_source_trains(const sw_source *source, const sw_settings *settings);

/* Refuses a text of the source's tokenizer that its model can't take. */
sw_status sw_source_check_text(const sw_source *source, const sw_ids *ids);

/* Whether samples are rows of tokens, and not of features. */
bool sw_source_takes_tokens(const sw_source *source);

#endif
