/* What a model's folder may hold beside its config, weights and tokenizer. */
#ifndef SW_HUB_COMPANIONS_H
#define SW_HUB_COMPANIONS_H

#include "base/error.h"

#define SW_GENERATION_CONFIG_FILE "generation_config.json"
#define SW_ADAPTER_CONFIG_FILE "adapter_config.json"
#define SW_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define SW_ADAPTER_PICKLE_FILE "adapter_model.bin"
#define SW_ADAPTER_HEAD_FILE "head_config.json" /* ours: a classifier's labels */
#define SW_TEMPLATES_FOLDER "additional_chat_templates"
#define SW_MODULES_FILE "modules.json"

/* Files that training leaves as they are, and later users of the model need. Ends with NULL. */
extern const char *const sw_companion_files[];

/* Calls `visit` with the path of each module that a sentence-transformers model has after the
 * transformer, such as "1_Pooling". The paths are as modules.json gives them, unchecked. */
sw_status sw_companions_visit_modules(const char *folder,
                                      sw_status (*visit)(void *context, const char *path),
                                      void *context);

#endif
