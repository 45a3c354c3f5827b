#include "data/tokenizer/parts.h"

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
    const char *name = "Split", *behavior = "", *regex = NULL, *literal = NULL;
    bool inverted = false;
    SW_TRY(sw_json_get_string(spec, "behavior", name, &behavior));
    SW_TRY(sw_json_get_bool(spec, "invert", name, &inverted));
    SW_TRY(sw_json_get_string(sw_json_member(spec, "pattern"), "Regex", name, &regex));
    SW_TRY(sw_json_get_string(sw_json_member(spec, "pattern"), "String", name, &literal));
    bool removes = strcmp(behavior, "Removed") == 0;
    if (!removes && strcmp(behavior, "Isolated") != 0)
        return SW_FAIL(SW_ERR_INPUT, "the Split behavior \"%s\" is not supported", behavior);
    if (!regex && !literal) return SW_FAIL(SW_ERR_INPUT, "the Split has no pattern");
    step->drops_matches = removes && !inverted;
    step->drops_gaps = removes && inverted;
    sw_status status = sw_regex_compile(regex ? regex : literal, !regex, &step->regex);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s", name);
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
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "pretokenizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(sw_pre_tokenizer_read(pre_tokenizer, json_array_get(parts, i)));
        return SW_OK;
    }
    if (pre_tokenizer->is_byte_level) return sw_part_refuse(spec, "pre-tokenizer after ByteLevel");
    if (pre_tokenizer->step_count == SW_MAX_SPLIT_STEPS)
        return SW_FAIL(SW_ERR_INPUT, "there are more than %d pre-tokenizers", SW_MAX_SPLIT_STEPS);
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

static sw_status run_step(sw_splitter *splitter, int index, const char *text, size_t size);

static sw_status split_as_bert(sw_splitter *splitter, int index, const char *text, size_t size)
{
    const uint8_t *ascii_kind = splitter->pre_tokenizer->ascii_kind;
    size_t begin = 0;
    for (size_t next = 0; next < size;) {
        size_t at = next;
        int32_t code = sw_utf8_next(text, &next);
        char_kind kind = code < 128 ? (char_kind)ascii_kind[code] : kind_of(code);
        if (kind == IN_WORD) continue;
        SW_TRY(run_step(splitter, index + 1, text + begin, at - begin));
        if (kind == WORD_BY_ITSELF) SW_TRY(run_step(splitter, index + 1, text + at, next - at));
        begin = next;
    }
    return run_step(splitter, index + 1, text + begin, size - begin);
}

static sw_status split_at_digits(sw_splitter *splitter, int index, const char *text, size_t size)
{
    bool isolates = splitter->pre_tokenizer->steps[index].isolates_digits, was_digit = false;
    size_t begin = 0;
    for (size_t next = 0; next < size;) {
        size_t at = next;
        int32_t code = sw_utf8_next(text, &next);
        bool is_digit = code < 128 ? code >= '0' && code <= '9' : sw_is_numeric(code);
        if (is_digit != was_digit || (is_digit && isolates)) {
            SW_TRY(run_step(splitter, index + 1, text + begin, at - begin));
            begin = at;
        }
        was_digit = is_digit;
    }
    return run_step(splitter, index + 1, text + begin, size - begin);
}

static sw_status split_by_pattern(sw_splitter *splitter, int index, const char *text, size_t size)
{
    const sw_split_step *step = &splitter->pre_tokenizer->steps[index];
    if (step->adds_space && text[0] != ' ') {
        splitter->spaced.size = 0;
        SW_TRY(sw_buffer_append_text(&splitter->spaced, " "));
        SW_TRY(sw_buffer_append(&splitter->spaced, text, size++));
        text = splitter->spaced.data;
    }
    if (!step->regex) return run_step(splitter, index + 1, text, size);

    sw_search *search = &splitter->searches[index];
    SW_TRY(sw_search_start(search, text, size));
    for (size_t done = 0, from = 0; done < size;) {
        sw_text_span match;
        SW_TRY(sw_search_next(search, step->regex, from, &match));
        if (!step->drops_gaps)
            SW_TRY(run_step(splitter, index + 1, text + done, match.begin - done));
        if (!step->drops_matches)
            SW_TRY(run_step(splitter, index + 1, text + match.begin, match.end - match.begin));
        done = from = match.end;
        if (match.begin == match.end && from < size) sw_utf8_next(text, &from);
    }
    return SW_OK;
}

static sw_status run_step(sw_splitter *splitter, int index, const char *text, size_t size)
{
    if (size == 0) return SW_OK;
    if (index == splitter->pre_tokenizer->step_count)
        return splitter->take_word(splitter->context, text, size);
    switch (splitter->pre_tokenizer->steps[index].kind) {
    case SW_SPLIT_AS_BERT: return split_as_bert(splitter, index, text, size);
    case SW_SPLIT_AT_DIGITS: return split_at_digits(splitter, index, text, size);
    default: return split_by_pattern(splitter, index, text, size);
    }
}

sw_status sw_splitter_run(sw_splitter *splitter, const char *text, size_t size)
{
    return run_step(splitter, 0, text, size);
}

void sw_splitter_free(sw_splitter *splitter)
{
    for (int i = 0; i < SW_MAX_SPLIT_STEPS; i++) sw_search_free(&splitter->searches[i]);
    sw_buffer_free(&splitter->spaced);
}
