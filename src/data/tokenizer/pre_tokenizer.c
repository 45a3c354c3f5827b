#include "data/tokenizer/parts.h"

#include "base/numbers.h"
#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

/* Contractions, then runs of one kind with the space before them, then white space. */
#define BYTE_LEVEL_PATTERN                                                                         \
    "'(?:[stmd]|re|ve|ll)| ?(?:\\p{L}+|\\p{N}+|[^\\s\\p{L}\\p{N}]+)|\\s+(?!\\S)|\\s+"

typedef enum char_kind {
    IN_WORD,
    BETWEEN_WORDS,
    WORD_BY_ITSELF
} char_kind;

static char_kind kind_of(int32_t code)
{
    if (sw_is_space(code)) return BETWEEN_WORDS;
    return sw_is_punctuation(code) ? WORD_BY_ITSELF : IN_WORD;
}

static sw_status read_split(sw_split_step *step, const json_t *spec)
{
    static const char *const behaviors[] = {[SW_SPLIT_ISOLATED] = "Isolated",
                                            [SW_SPLIT_REMOVED] = "Removed",
                                            [SW_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                            [SW_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
                                            [SW_SPLIT_CONTIGUOUS] = "Contiguous"};
    const char *name = "Split", *behavior = "";
    SW_TRY(sw_json_get_string(spec, "behavior", name, &behavior));
    SW_TRY(sw_json_get_bool(spec, "invert", name, &step->is_inverted));
    for (size_t i = 0; i < SW_COUNT_OF(behaviors); i++) {
        if (strcmp(behavior, behaviors[i]) != 0) continue;
        step->behavior = (sw_split_behavior)i;
        return sw_part_read_pattern(spec, name, &step->regex);
    }
    return SW_FAIL(SW_ERR_INPUT, "the Split behavior \"%s\" is not supported", behavior);
}

static sw_status read_byte_level(sw_split_step *step, const json_t *spec)
{
    bool splits = true;
    step->adds_space = true;
    SW_TRY(sw_json_get_bool(spec, "add_prefix_space", "ByteLevel", &step->adds_space));
    SW_TRY(sw_json_get_bool(spec, "use_regex", "ByteLevel", &splits));
    return splits ? sw_regex_compile(BYTE_LEVEL_PATTERN, false, &step->regex) : SW_OK;
}

sw_status sw_pre_tokenizer_read(sw_pre_tokenizer *pre_tokenizer, const json_t *spec)
{
    if (!spec) return SW_OK;
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "pretokenizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(sw_pre_tokenizer_read(pre_tokenizer, json_array_get(parts, i)));
        return SW_OK;
    }
    if (pre_tokenizer->is_byte_level) return sw_part_refuse(spec, "pre-tokenizer after ByteLevel");
    if (pre_tokenizer->step_count == SW_MAX_STEPS)
        return SW_FAIL(SW_ERR_INPUT, "there are more than %d pre-tokenizers", SW_MAX_STEPS);
    sw_split_step *step = &pre_tokenizer->steps[pre_tokenizer->step_count++];
    if (sw_part_is(spec, "BertPreTokenizer")) {
        step->kind = SW_SPLIT_AS_BERT;
        for (int32_t code = 0; code < 128; code++) pre_tokenizer->ascii_kind[code] = kind_of(code);
        return SW_OK;
    }
    if (sw_part_is(spec, "Digits")) {
        step->kind = SW_SPLIT_AT_DIGITS;
        return sw_json_get_bool(spec, "individual_digits", "Digits", &step->isolates_digits);
    }
    if (sw_part_is(spec, "Metaspace")) {
        step->kind = SW_SPLIT_AT_METASPACES;
        SW_TRY(sw_metaspace_read(&step->metaspace, spec));
        pre_tokenizer->marks_first |= step->metaspace.prepends == SW_PREPEND_FIRST;
        return SW_OK;
    }
    step->kind = SW_SPLIT_BY_PATTERN;
    if (sw_part_is(spec, "Split")) return read_split(step, spec);
    if (!sw_part_is(spec, "ByteLevel")) return sw_part_refuse(spec, "pre-tokenizer");
    pre_tokenizer->is_byte_level = true;
    return read_byte_level(step, spec);
}

void sw_pre_tokenizer_free(sw_pre_tokenizer *pre_tokenizer)
{
    for (int i = 0; i < pre_tokenizer->step_count; i++)
        sw_regex_destroy(pre_tokenizer->steps[i].regex);
}

static sw_status run_step(sw_splitter *splitter, int index, const sw_passage *passage);

/* Gives a part of what step `index` got to the next step. */
static inline sw_status hand_on(sw_splitter *splitter, int index, const sw_passage *passage,
                                size_t begin, size_t end)
{
    if (begin == end) return SW_OK;
    sw_passage part = sw_passage_part(*passage, begin, end);
    return index + 1 == splitter->pre_tokenizer->step_count
               ? splitter->take_word(splitter->context, &part)
               : run_step(splitter, index + 1, &part);
}

static sw_status split_as_bert(sw_splitter *splitter, int index, sw_passage passage)
{
    const uint8_t *ascii_kind = splitter->pre_tokenizer->ascii_kind;
    size_t begin = 0;
    for (size_t next = 0; next < passage.size;) {
        size_t at = next;
        int32_t code = sw_utf8_next(passage.text, &next);
        char_kind kind = code < 128 ? (char_kind)ascii_kind[code] : kind_of(code);
        if (kind == IN_WORD) continue;
        SW_TRY(hand_on(splitter, index, &passage, begin, at));
        if (kind == WORD_BY_ITSELF) SW_TRY(hand_on(splitter, index, &passage, at, next));
        begin = next;
    }
    return hand_on(splitter, index, &passage, begin, passage.size);
}

static sw_status split_at_digits(sw_splitter *splitter, int index, sw_passage passage)
{
    bool isolates = splitter->pre_tokenizer->steps[index].isolates_digits, was_digit = false;
    size_t begin = 0;
    for (size_t next = 0; next < passage.size;) {
        size_t at = next;
        int32_t code = sw_utf8_next(passage.text, &next);
        bool is_digit = code < 128 ? code >= '0' && code <= '9' : sw_is_numeric(code);
        if (is_digit != was_digit || (is_digit && isolates)) {
            SW_TRY(hand_on(splitter, index, &passage, begin, at));
            begin = at;
        }
        was_digit = is_digit;
    }
    return hand_on(splitter, index, &passage, begin, passage.size);
}

static sw_status mark_spaces(const sw_metaspace *metaspace, sw_passage passage, bool prepends,
                             sw_rewrite *out)
{
    const sw_character *mark = &metaspace->mark;
    SW_TRY(sw_rewrite_start(out, passage));
    if (prepends && passage.text[0] != ' ' &&
        !sw_passage_starts_with(passage, mark->text, mark->size))
        SW_TRY(sw_rewrite_put(out, mark->text, mark->size, sw_passage_origin(passage, 0)));
    size_t done = 0;
    for (size_t at = 0; at < passage.size; at++) {
        if (passage.text[at] != ' ') continue;
        SW_TRY(sw_rewrite_copy(out, sw_passage_part(passage, done, at)));
        SW_TRY(sw_rewrite_put(out, mark->text, mark->size, sw_passage_origin(passage, at)));
        done = at + 1;
    }
    return sw_rewrite_copy(out, sw_passage_part(passage, done, passage.size));
}

static sw_status split_at_metaspaces(sw_splitter *splitter, int index, sw_passage passage)
{
    const sw_metaspace *metaspace = &splitter->pre_tokenizer->steps[index].metaspace;
    const sw_character *mark = &metaspace->mark;
    bool is_first =
        passage.origins ? passage.origins[0].begin == 0 : passage.text == splitter->first;
    bool prepends =
        !splitter->is_continuation && (metaspace->prepends == SW_PREPEND_ALWAYS ||
                                       (metaspace->prepends == SW_PREPEND_FIRST && is_first));
    splitter->is_continuation = false;
    SW_TRY(mark_spaces(metaspace, passage, prepends, &splitter->spaced[index]));
    passage = sw_rewrite_result(&splitter->spaced[index]);
    size_t begin = 0;
    for (size_t at = 1; metaspace->splits && at + mark->size <= passage.size; at++) {
        if (passage.text[at] != mark->text[0]) continue;
        if (memcmp(passage.text + at, mark->text, mark->size) != 0) continue;
        SW_TRY(hand_on(splitter, index, &passage, begin, at));
        begin = at;
    }
    return hand_on(splitter, index, &passage, begin, passage.size);
}

/* A text as a series of matches and gaps. The word so far is [begin, end). */
typedef struct series {
    sw_splitter *splitter;
    int index;
    const sw_split_step *step;
    sw_passage passage;
    size_t begin, end;
    bool was_match;
} series;

static inline bool continues_word(sw_split_behavior behavior, bool was_match, bool is_match)
{
    switch (behavior) {
    case SW_SPLIT_MERGED_WITH_PREVIOUS: return is_match && !was_match;
    case SW_SPLIT_MERGED_WITH_NEXT: return was_match && !is_match;
    case SW_SPLIT_CONTIGUOUS: return was_match == is_match;
    default: return false;
    }
}

static inline sw_status take_piece(series *run, size_t end, bool is_match)
{
    is_match = is_match != run->step->is_inverted;
    if (!continues_word(run->step->behavior, run->was_match, is_match)) {
        SW_TRY(hand_on(run->splitter, run->index, &run->passage, run->begin, run->end));
        run->begin = is_match && run->step->behavior == SW_SPLIT_REMOVED ? end : run->end;
    }
    run->end = end;
    run->was_match = is_match;
    return SW_OK;
}

static sw_status split_by_pattern(sw_splitter *splitter, int index, sw_passage passage)
{
    const sw_split_step *step = &splitter->pre_tokenizer->steps[index];
    if (step->adds_space && passage.text[0] != ' ') {
        SW_TRY(sw_rewrite_prepend(&splitter->spaced[index], " ", passage));
        passage = sw_rewrite_result(&splitter->spaced[index]);
    }
    if (!step->regex) return hand_on(splitter, index, &passage, 0, passage.size);

    series run = {.splitter = splitter, .index = index, .step = step, .passage = passage};
    sw_search *search = &splitter->searches[index];
    SW_TRY(sw_search_start(search, step->regex, passage.text, passage.size));
    while (run.end < passage.size) {
        sw_text_span match;
        bool found;
        SW_TRY(sw_search_next(search, &match, &found));
        if (match.begin > run.end) SW_TRY(take_piece(&run, match.begin, false));
        if (found) SW_TRY(take_piece(&run, match.end, true));
    }
    return hand_on(splitter, index, &passage, run.begin, run.end);
}

static sw_status run_step(sw_splitter *splitter, int index, const sw_passage *passage)
{
    switch (splitter->pre_tokenizer->steps[index].kind) {
    case SW_SPLIT_AS_BERT: return split_as_bert(splitter, index, *passage);
    case SW_SPLIT_AT_DIGITS: return split_at_digits(splitter, index, *passage);
    case SW_SPLIT_AT_METASPACES: return split_at_metaspaces(splitter, index, *passage);
    default: return split_by_pattern(splitter, index, *passage);
    }
}

sw_status sw_splitter_run(sw_splitter *splitter, const sw_passage *passage)
{
    return hand_on(splitter, -1, passage, 0, passage->size);
}

void sw_splitter_free(sw_splitter *splitter)
{
    for (int i = 0; i < SW_MAX_STEPS; i++) {
        sw_search_free(&splitter->searches[i]);
        sw_rewrite_free(&splitter->spaced[i]);
    }
}
