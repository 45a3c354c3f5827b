/* A classifier's label names, as a config keeps them. Nothing here is collective. */
#ifndef SW_TASKS_LABELS_H
#define SW_TASKS_LABELS_H

#include "data/dataset.h"
#include "models/arch.h"

/* Gives the labels of a model, in one block that the caller releases with sw_free(). Those that its
 * config doesn't name are LABEL_0, LABEL_1 and so on. `*out` is NULL on failure. */
sw_status sw_labels_read(const sw_arch *arch, sw_label_set **out);

/* Replaces all that `config` says of labels. */
sw_status sw_labels_write(const sw_label_set *labels, sw_head_kind head, json_t *config);

typedef struct sw_labels_text {
    char text[200];
} sw_labels_text;

/* Their count and the first few, on one line. */
sw_labels_text sw_labels_describe(const sw_label_set *labels);

#endif
