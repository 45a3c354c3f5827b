#include "train/predict.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/maths.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "train/source/end_token.h"

#define CONTINUATION "##"
#define UNFINISHED_CHARACTER "\xef\xbf\xbd"

static sw_status encode(const sw_source *source, const char *text, bool add_special, sw_ids *ids)
{
    SW_TRY(sw_tokenizer_encode(source->tokenizer, text, strlen(text), add_special, ids));
    return sw_source_check_text(source, ids);
}

static sw_status find_masks(const sw_source *source, const char *text, sw_ids *ids, sw_ids *rows)
{
    const sw_tokenizer *tokenizer = source->tokenizer;
    int32_t mask_id = tokenizer ? sw_tokenizer_get_info(tokenizer)->mask_id : SW_NO_TOKEN;
    if (mask_id == SW_NO_TOKEN)
        return SW_FAIL(SW_ERR_INPUT, "--model has no tokenizer with a mask token");
    SW_TRY(encode(source, text, true, ids));
    for (size_t row = 0; row < ids->count; row++)
        if (ids->items[row] == mask_id) SW_TRY(sw_ids_push(rows, (int32_t)row));
    if (rows->count == 0)
        return SW_FAIL(SW_ERR_INPUT, "the text has no %s to fill",
                       sw_tokenizer_token(tokenizer, mask_id));
    return SW_OK;
}

/* Overwrites the logits that it picks. */
static sw_status pick_candidates(const sw_tokenizer *tokenizer, float *logits, int64_t class_count,
                                 sw_candidate *candidates, int64_t candidate_count)
{
    double largest = -INFINITY, sum = 0;
    /* Not with fmax(), on which GCC 12 for Arm crashes here. */
    for (int64_t id = 0; id < class_count; id++)
        if (logits[id] > largest) largest = logits[id];
    for (int64_t id = 0; id < class_count; id++) sum += sw_exp(logits[id] - largest);
    if (!isfinite(sum)) return SW_FAIL(SW_ERR_NUMERIC, "the model's output is not finite");

    for (int64_t i = 0; i < candidate_count; i++) {
        int32_t best = 0;
        for (int32_t id = 1; id < class_count; id++)
            if (logits[id] > logits[best]) best = id;
        const char *token = sw_tokenizer_token(tokenizer, best);
        candidates[i] =
            (sw_candidate){best, token ? token : "", sw_exp(logits[best] - largest) / sum};
        logits[best] = -INFINITY;
    }
    return SW_OK;
}

static sw_status rank_candidates(sw_job *job, const sw_ids *ids, const sw_ids *rows,
                                 sw_prediction *out)
{
    int64_t class_count = sw_arch_get_facts(job->source.arch)->class_count;
    out->place_count = (int64_t)rows->count;
    out->candidates = sw_calloc(rows->count * (size_t)out->candidate_count, sizeof(sw_candidate));
    float *logits = sw_calloc(rows->count * (size_t)class_count, sizeof *logits);

    const int32_t offsets[] = {0, (int32_t)ids->count};
    sw_batch batch = {.sample_count = 1, .offsets = offsets, .token_ids = ids->items};
    sw_status status = logits && out->candidates ? SW_OK : SW_ERR_MEMORY;
    if (status == SW_OK)
        status = sw_runner_predict(job->runner, &batch, rows->items, out->place_count, logits);
    for (int64_t mask = 0; status == SW_OK && mask < out->place_count; mask++)
        status =
            pick_candidates(job->source.tokenizer, logits + mask * class_count, class_count,
                            out->candidates + mask * out->candidate_count, out->candidate_count);
    sw_free(logits);
    return status;
}

/* `piece` continues a word, or may bring a space that `text` has already. */
static sw_status append_piece(sw_buffer *text, const char *piece)
{
    size_t size = text->size;
    if (strncmp(piece, CONTINUATION, strlen(CONTINUATION)) == 0) {
        piece += strlen(CONTINUATION);
        while (size > 0 && text->data[size - 1] == ' ') size--;
    } else if (piece[0] == ' ' && (size == 0 || text->data[size - 1] == ' ')) {
        piece++;
    }
    SW_TRY(sw_buffer_resize(text, size));
    return sw_buffer_append_text(text, piece);
}

/* Works on the user's text, because decoding all ids would lose its case and spacing. */
static sw_status fill_masks(const sw_tokenizer *tokenizer, const char *text, sw_buffer *piece,
                            sw_prediction *out)
{
    const char *mask = sw_tokenizer_token(tokenizer, sw_tokenizer_get_info(tokenizer)->mask_id);
    const char *found;
    for (int64_t i = 0; i < out->place_count && (found = strstr(text, mask)); i++) {
        const sw_candidate *best = &out->candidates[i * out->candidate_count];
        SW_TRY(sw_buffer_resize(piece, 0));
        SW_TRY(sw_tokenizer_decode(tokenizer, &best->id, 1, false, piece));
        SW_TRY(sw_buffer_append(&out->text, text, (size_t)(found - text)));
        SW_TRY(append_piece(&out->text, piece->data));
        text = found + strlen(mask);
    }
    return sw_buffer_append_text(&out->text, text);
}

static sw_status complete_masks(sw_job *job, const char *text, const sw_predict_options *options,
                                sw_ids *ids, sw_prediction *out)
{
    sw_ids rows = {0};
    sw_buffer piece = {0};
    sw_status status = find_masks(&job->source, text, ids, &rows);
    if (status == SW_OK) status = rank_candidates(job, ids, &rows, out);
    if (status == SW_OK) status = fill_masks(job->source.tokenizer, text, &piece, out);
    if (status == SW_OK && options->show) options->show(out->text.data);
    sw_buffer_free(&piece);
    sw_ids_free(&rows);
    return status;
}

typedef struct continuation {
    const sw_tokenizer *tokenizer;
    const sw_predict_options *options;
    sw_ids *ids;
    sw_prediction *out;
    /* Tokens before `shown` are in the text. A token's spacing may depend on the one before, so
     * decoding starts from those that were shown last, at `context`. */
    size_t context, shown;
    sw_buffer decoded_before, decoded; /* from `context` to `shown`, and to the end */
    size_t told_size; /* of the text; the rest may turn out to be the end of the turn */
    bool has_ended;
    json_t *generation_config;
} continuation;

static void tell_up_to(continuation *state, size_t end)
{
    char *text = state->out->text.data, next = text[end];
    text[end] = '\0';
    if (state->options->show) state->options->show(text + state->told_size);
    text[end] = next;
    state->told_size = end;
}

/* The end of a turn is looked for in the text, since it may take several tokens. */
static sw_status append(continuation *state, const char *piece)
{
    sw_buffer *text = &state->out->text;
    SW_TRY(sw_buffer_append_text(text, piece));
    const char *turn_end = state->options->turn_end;
    size_t size = turn_end ? strlen(turn_end) : 0, at = size ? state->told_size : text->size;
    while (at < text->size &&
           strncmp(text->data + at, turn_end, size < text->size - at ? size : text->size - at) != 0)
        at++;
    tell_up_to(state, at);
    state->has_ended = size > 0 && text->size - at >= size;
    return state->has_ended ? sw_buffer_resize(text, at) : SW_OK;
}

static sw_status decode(const continuation *state, size_t first, size_t end, sw_buffer *text)
{
    SW_TRY(sw_buffer_resize(text, 0));
    return sw_tokenizer_decode(state->tokenizer, state->ids->items + first, end - first, false,
                               text);
}

/* Until the end, tokens that stop within a character wait for the rest of it. */
static sw_status append_new_tokens(continuation *state, bool is_end)
{
    sw_buffer *old = &state->decoded_before, *all = &state->decoded;
    SW_TRY(decode(state, state->context, state->shown, old));
    SW_TRY(decode(state, state->context, state->ids->count, all));
    size_t old_size = old->size, mark_size = strlen(UNFINISHED_CHARACTER);
    /* Under byte fallback, a broken character spoils the whole run of bytes that it ends. */
    if (old_size > 0 && strncmp(all->data, old->data, old_size) != 0) {
        SW_TRY(decode(state, state->shown, state->ids->count, all));
        old_size = 0;
    }
    if (all->size <= old_size) return SW_OK;
    if (!is_end && all->size >= mark_size &&
        strcmp(all->data + all->size - mark_size, UNFINISHED_CHARACTER) == 0)
        return SW_OK;
    state->context = state->shown;
    state->shown = state->ids->count;
    return append(state, all->data + old_size);
}

/* transformers too does without one that can't be read. */
static sw_status read_generation_config(const sw_source *source, json_t **out)
{
    sw_path path;
    const char *folder = source->adapter.folder.text;
    if (!folder[0] || !sw_dir_has(folder, SW_GENERATION_CONFIG_FILE)) folder = source->folder.text;
    SW_TRY(sw_path_format(&path, "%s/" SW_GENERATION_CONFIG_FILE, folder));
    sw_status status = sw_path_exists(path.text) ? sw_json_read(path.text, out) : SW_OK;
    return status == SW_ERR_MEMORY ? status : SW_OK;
}

static bool ends_text(const sw_source *source, const json_t *generation_config, int32_t id)
{
    return id == source->end_id || sw_end_token_is_listed(sw_arch_config(source->arch), id) ||
           sw_end_token_is_listed(generation_config, id);
}

static sw_status generate(sw_job *job, continuation *state, int64_t token_count, float *logits)
{
    int64_t class_count = sw_arch_get_facts(job->source.arch)->class_count;
    sw_ids *ids = state->ids;
    sw_prediction *out = state->out;
    const sw_drawing *drawing = &state->options->drawing;
    SW_TRY(read_generation_config(&job->source, &state->generation_config));
    SW_TRY(sw_runner_begin_text(job->runner, (int64_t)ids->count + token_count - 1));
    for (size_t known = 0; out->place_count < token_count && !state->has_ended;) {
        SW_TRY(sw_runner_extend_text(job->runner, ids->items + known, (int64_t)(ids->count - known),
                                     logits));
        known = ids->count;
        int32_t id = SW_NO_TOKEN;
        if (drawing->temperature > 0)
            SW_TRY(sw_next_token_draw(drawing, out->place_count, logits, class_count, &id));
        sw_candidate *best = out->candidates + out->place_count++ * out->candidate_count;
        SW_TRY(pick_candidates(state->tokenizer, logits, class_count, best, out->candidate_count));
        if (id == SW_NO_TOKEN) id = best->id;
        if (ends_text(&job->source, state->generation_config, id)) break;
        SW_TRY(sw_ids_push(ids, id));
        SW_TRY(append_new_tokens(state, false));
    }
    if (!state->has_ended) SW_TRY(append_new_tokens(state, true));
    tell_up_to(state, out->text.size);
    return SW_OK;
}

static sw_status continue_text(sw_job *job, const char *text, const sw_predict_options *options,
                               sw_ids *ids, sw_prediction *out)
{
    const sw_arch_facts *facts = sw_arch_get_facts(job->source.arch);
    if (!job->source.tokenizer) return SW_FAIL(SW_ERR_INPUT, "--model has no tokenizer");
    SW_TRY(encode(&job->source, text, !options->turn_end, ids));
    if (ids->count == 0)
        return SW_FAIL(SW_ERR_INPUT, "the text is empty, so there is nothing to continue");
    /* The last new token needs no position. */
    int64_t token_count =
        sw_min(options->max_new_tokens, facts->max_positions + 1 - (int64_t)ids->count);
    continuation state = {job->source.tokenizer, options, ids, out, .shown = ids->count};
    if (options->turn_end) {
        state.context = state.shown;
        text = "";
    }
    out->candidates = sw_calloc((size_t)(token_count * out->candidate_count), sizeof(sw_candidate));
    float *logits = sw_calloc((size_t)facts->class_count, sizeof *logits);
    sw_status status = logits && out->candidates ? append(&state, text) : SW_ERR_MEMORY;
    if (status == SW_OK) status = generate(job, &state, token_count, logits);
    json_decref(state.generation_config);
    sw_buffer_free(&state.decoded_before);
    sw_buffer_free(&state.decoded);
    sw_free(logits);
    return status;
}

sw_status sw_predict(sw_job *job, const char *text, const sw_predict_options *options,
                     sw_prediction *out)
{
    const sw_arch_facts *facts = sw_arch_get_facts(job->source.arch);
    sw_ids ids = {0};
    *out = (sw_prediction){.candidate_count =
                               sw_min(sw_max(options->candidate_count, 1), facts->class_count)};
    sw_status status = facts->head == SW_HEAD_NEXT_TOKEN
                           ? continue_text(job, text, options, &ids, out)
                           : complete_masks(job, text, options, &ids, out);
    sw_ids_free(&ids);
    return status;
}

void sw_prediction_free(sw_prediction *prediction)
{
    sw_buffer_free(&prediction->text);
    sw_free(prediction->candidates);
}
