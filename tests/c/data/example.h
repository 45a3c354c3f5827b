/* Tokenizers and datasets made in the working folder. */
#ifndef SW_TESTS_DATA_EXAMPLE_H
#define SW_TESTS_DATA_EXAMPLE_H

#include "support/scratch.h"

#include "data/dataset.h"
#include "tiny_tokenizer.h"

/* Writes tokenizer.json, and loads it. */
sw_tokenizer *example_tokenizer(tiny_family family);

/* Rules for the family's kind of model. The caller destroys their tokenizer with example_end(). */
sw_token_rules example_rules(tiny_family family, int64_t seq_len);
void example_end(sw_token_rules *rules);

sw_status example_load(const char *path, const sw_token_rules *rules, sw_dataset **out);
/* The same with the flags in `source`. */
sw_status example_load_with(const char *path, sw_data_source source, const sw_token_rules *rules,
                            sw_dataset **out);
/* Loads "folder" and destroys the dataset, for fail_each_allocation(). */
sw_status example_load_folder(void *rules);
/* What the last load told its observer, a line each. */
const char *example_notices(void);

#endif
