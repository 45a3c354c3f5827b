/* Unicode's normalization forms (Standard Annex 15), with the origins that `tokenizers` gives. */
#ifndef SW_DATA_TOKENIZER_NORMAL_FORM_H
#define SW_DATA_TOKENIZER_NORMAL_FORM_H

#include "data/tokenizer/passage.h"

/* Origins don't move with the parts. They are dealt out in the order of the text: a part gets the
 * first of those that it takes, or if it takes none, the last that was taken. */
typedef struct sw_character_part {
    int32_t code, combining_class;
    uint32_t taken, position;
} sw_character_part;

/* The parts of a run of characters. Start from {0}. */
typedef struct sw_decomposition {
    sw_character_part *parts;
    size_t count, capacity;
    sw_extent *origins; /* one for each character added */
    size_t origin_count, origin_capacity;
} sw_decomposition;

sw_status sw_decomposition_add(sw_decomposition *run, int32_t code, bool is_compatibility,
                               sw_extent origin);
/* Puts the marks in order, composes if asked to, hands over each part, and empties the run. */
typedef sw_status (*sw_part_writer)(void *context, int32_t code, sw_extent origin);
sw_status sw_decomposition_flush(sw_decomposition *run, bool composes, sw_part_writer write,
                                 void *context);
void sw_decomposition_free(sw_decomposition *run);

typedef struct sw_normal_form {
    bool composes, is_compatibility;
} sw_normal_form;

/* Appends to `out`. `run` is empty, and only lends its memory. */
sw_status sw_normal_form_apply(sw_normal_form form, sw_decomposition *run, sw_passage passage,
                               sw_rewrite *out);

#endif
