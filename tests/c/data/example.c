#include "example.h"

static char notices[8192];

sw_tokenizer *example_tokenizer(tiny_family family)
{
    sw_buffer json = {0};
    sw_tokenizer *tokenizer;
    assert_ok(tiny_tokenizer_json(family, &json));
    write_bytes("tokenizer.json", json.data, json.size);
    sw_buffer_free(&json);
    assert_ok(sw_tokenizer_load(".", &tokenizer));
    return tokenizer;
}

sw_token_rules example_rules(tiny_family family, int64_t seq_len)
{
    return (sw_token_rules){.tokenizer = example_tokenizer(family),
                            .seq_len = seq_len,
                            .vocab_size = TINY_VOCAB_SIZE,
                            .kind = family == TINY_BERT ? SW_SAMPLES_MASKED : SW_SAMPLES_CAUSAL,
                            .end_id = TINY_END,
                            .thread_count = 1,
                            .cache_folder = "cache"};
}

void example_end(sw_token_rules *rules)
{
    sw_tokenizer_destroy((sw_tokenizer *)rules->tokenizer);
}

static void note(void *context, const char *message)
{
    (void)context;
    size_t used = strlen(notices);
    snprintf(notices + used, sizeof notices - used, "%s\n", message);
}

sw_status example_load_with(const char *path, sw_data_source source, const sw_token_rules *rules,
                            sw_dataset **out)
{
    notices[0] = '\0';
    source.paths = &path;
    source.path_count = 1;
    source.observer.notice = note;
    return sw_dataset_load_tokens(&source, rules, out);
}

sw_status example_load(const char *path, const sw_token_rules *rules, sw_dataset **out)
{
    return example_load_with(path, (sw_data_source){0}, rules, out);
}

sw_status example_load_folder(void *rules)
{
    sw_dataset *dataset;
    sw_status status = example_load("folder", rules, &dataset);
    sw_dataset_destroy(dataset);
    return status;
}

const char *example_notices(void)
{
    return notices;
}
