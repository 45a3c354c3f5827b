/* The names of transformers' classes, in a config's "architectures". */
#ifndef SW_MODELS_CLASS_NAMES_H
#define SW_MODELS_CLASS_NAMES_H

#include "models/family.h"

/* The kind of head that they name, or SW_HEAD_FROM_CONFIG for none. A class with a head that is
 * not implemented is copied to `other_class`, which holds SW_NAME_CAPACITY bytes. */
int sw_class_names_read(const sw_family *family, const json_t *config, char *other_class);

/* The list to save, which the caller releases; NULL for lack of memory. */
json_t *sw_class_names_make(const sw_family *family, sw_head_kind kind, const sw_head_form *form);

#endif
