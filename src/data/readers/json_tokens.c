#include "data/readers/json_tokens.h"

#include "base/numbers.h"

static const char *const loss_masks[] = {"completion_mask", "assistant_masks"};
/* Other trainers' masks, some of which are shifted by a token and some not. */
static const char *const foreign_masks[] = {
    "loss_mask",      "loss_masks",    "label_mask",  "labels_mask",          "completion_masks",
    "assistant_mask", "response_mask", "action_mask", "assistant_tokens_mask"};

typedef struct reader {
    sw_json_tokens *tokens;
    sw_json_object *object;
    sw_record *out;
} reader;

/* `out` is left empty if the record lacks the array. */
static sw_status read_array(reader in, const char *key, bool is_mask, sw_ids *out)
{
    sw_json_field *field = sw_json_object_find(in.object, key);
    out->count = 0;
    if (!field) return SW_OK;
    field->is_used = true;
    return sw_json_read_integers(field->value, key, is_mask, out);
}

/* The same for one with an item for each id. */
static sw_status read_companion(reader in, const char *key, bool is_mask, sw_ids *out)
{
    SW_TRY(read_array(in, key, is_mask, out));
    if (out->count == in.tokens->ids.count || !sw_json_object_find(in.object, key)) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "\"%s\" has %zu items, and \"input_ids\" has %zu", key, out->count,
                   in.tokens->ids.count);
}

/* transformers' collators take "label" for "labels". */
static sw_status refuse_classes(reader in)
{
    const sw_json_field *labels = sw_json_object_find(in.object, "labels");
    if (labels ? labels->value.text[0] == '[' : !sw_json_object_find(in.object, "label"))
        return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "\"%s\" is for a classifier: give --task classification, or to train the "
                   "language model on these tokens, take it out of the records",
                   labels ? "labels" : "label");
}

/* Batches are padded later, so padding that the record brings is taken off. */
static sw_status measure_unpadded(reader in, size_t *length)
{
    sw_ids *mask = &in.tokens->scratch;
    SW_TRY(read_companion(in, "attention_mask", true, mask));
    *length = in.tokens->ids.count;
    if (mask->count == 0) return SW_OK;
    while (*length > 0 && mask->items[*length - 1] == 0) --*length;
    for (size_t i = 0; i < *length; i++)
        if (mask->items[i] != 1)
            return SW_FAIL(SW_ERR_INPUT, "\"attention_mask\" must be ones, and then zeros if any");
    return SW_OK;
}

static sw_status refuse_packing(const char *what)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "%s, which is not implemented: a record is one sequence, counted from 0. Give "
                   "each sequence a record, or take the key out to let attention cross them",
                   what);
}

static sw_status read_types(reader in, bool takes_pairs)
{
    sw_ids *types = &in.tokens->scratch;
    SW_TRY(read_companion(in, "token_type_ids", false, types));
    size_t length = in.out->id_count, at = types->count > 0 ? 0 : length;
    while (at < length && types->items[at] == 0) at++;
    in.out->first_size = at;
    while (takes_pairs && at < length && types->items[at] == 1) at++;
    if (at == length) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "\"token_type_ids\" %s",
                   takes_pairs ? "must be zeros, and then ones if any"
                               : "other than 0 are only for a classifier");
}

static sw_status check_one_sequence(reader in)
{
    sw_ids *values = &in.tokens->scratch;
    SW_TRY(read_companion(in, "position_ids", false, values));
    for (size_t i = 0; i < values->count && i < in.out->id_count; i++)
        if (values->items[i] != (int32_t)i)
            return refuse_packing("\"position_ids\" start again or skip");
    SW_TRY(read_array(in, "seq_lengths", false, values));
    return values->count > 1 ? refuse_packing("\"seq_lengths\" packs several sequences") : SW_OK;
}

/* As in TRL, a token takes loss only if every mask is 1 there. */
static sw_status apply_mask(reader in, const char *key)
{
    sw_ids *mask = &in.tokens->scratch, *labels = &in.tokens->labels;
    SW_TRY(read_companion(in, key, true, mask));
    if (mask->count == 0) return SW_OK;
    size_t length = in.out->id_count, kept_count = 0;
    for (size_t i = 0; i < length; i++) {
        if (mask->items[i] != 0 && mask->items[i] != 1)
            return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be zeros and ones", key);
        kept_count += (size_t)mask->items[i];
    }
    in.out->notes.has_blank_mask |= kept_count == 0;
    if (labels->count == 0) {
        /* The first token is never predicted. */
        if (kept_count - (size_t)mask->items[0] + 1 == length) return SW_OK;
        SW_TRY(sw_ids_append(labels, in.tokens->ids.items, length));
        in.out->loss_mask = key;
    }
    for (size_t i = 0; i < length; i++)
        if (mask->items[i] == 0) labels->items[i] = SW_NO_LABEL;
    return SW_OK;
}

/* It is passed over only if it leaves out no token that takes loss. */
static sw_status check_foreign_mask(reader in, const char *key)
{
    const sw_json_field *field = sw_json_object_find(in.object, key);
    if (!field) return SW_OK;
    sw_ids *mask = &in.tokens->scratch;
    sw_status status = sw_json_read_integers(field->value, key, true, mask);
    if (status == SW_ERR_MEMORY) return status;
    bool is_harmless = status == SW_OK && mask->count == in.tokens->ids.count;
    for (size_t i = 1; is_harmless && i < in.out->id_count; i++)
        is_harmless = mask->items[i] == 1 || (in.out->labels && in.out->labels[i] == SW_NO_LABEL);
    if (is_harmless) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "\"%s\" is not implemented; if it is 1 at the tokens to be predicted, call it "
                   "\"completion_mask\", or else give \"labels\" in its place",
                   key);
}

static sw_status read_labels(reader in)
{
    sw_ids *labels = &in.tokens->labels;
    SW_TRY(read_companion(in, "labels", false, labels));
    for (size_t i = 0; i < SW_COUNT_OF(loss_masks); i++) SW_TRY(apply_mask(in, loss_masks[i]));
    in.out->labels = labels->count > 0 ? labels->items : NULL;
    for (size_t i = 0; i < SW_COUNT_OF(foreign_masks); i++)
        SW_TRY(check_foreign_mask(in, foreign_masks[i]));
    return SW_OK;
}

sw_status sw_json_tokens_read(sw_json_tokens *tokens, sw_json_object *object,
                              bool is_for_classifier, sw_record *out)
{
    reader in = {tokens, object, out};
    if (!is_for_classifier) SW_TRY(refuse_classes(in));
    SW_TRY(read_array(in, "input_ids", false, &tokens->ids));
    SW_TRY(measure_unpadded(in, &out->id_count));
    if (out->id_count == 0) return SW_FAIL(SW_ERR_INPUT, "\"input_ids\" has no tokens");
    out->ids = tokens->ids.items;
    SW_TRY(read_types(in, is_for_classifier));
    SW_TRY(check_one_sequence(in));
    return is_for_classifier ? SW_OK : read_labels(in);
}

void sw_json_tokens_free(sw_json_tokens *tokens)
{
    sw_ids_free(&tokens->ids);
    sw_ids_free(&tokens->labels);
    sw_ids_free(&tokens->scratch);
}
