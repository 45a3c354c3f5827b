#include "data/survey.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "data/readers/chat.h"
#include "data/readers/columns.h"
#include "data/utf8.h"

#define MAX_NAME_BYTES 60
#define MORE " and more"

static const char *const target_names[] = {
    "label",    "labels",   "class",   "target",          "ner_tags",
    "pos_tags", "rejected", "kto_tag", "start_positions", "decoder_input_ids",
    NULL};
static const char *const chat_names[] = {"messages", "conversations", "instruction", NULL};
static const char *const context_names[] = {"instruction",   "input",   "context", "system",
                                            "system_prompt", "history", "tools",   NULL};

void sw_record_note_text(sw_record *record)
{
    const char *completion = record->text + record->prompt_size;
    size_t completion_size = record->text_size - record->prompt_size;
    record->notes.has_prompt = record->has_prompt;
    record->notes.is_chat =
        sw_is_chat(record->text, record->prompt_size) || sw_is_chat(completion, completion_size);
    if (record->prompt_size == 0 || completion_size == 0) return;
    unsigned char before = (unsigned char)completion[-1], after = (unsigned char)completion[0];
    if (before == ' ' && !isspace(after)) record->notes.seam = SW_SEAM_AFTER_SPACE;
    if (isalnum(before) && isalnum(after)) record->notes.seam = SW_SEAM_WITHIN_WORD;
}

static void add_name(sw_column_names *names, const char *name)
{
    size_t size = strnlen(name, MAX_NAME_BYTES), used = strlen(names->text);
    while (sw_utf8_is_continuation(name[size])) size--;
    char quoted[MAX_NAME_BYTES + sizeof "\"...\""];
    snprintf(quoted, sizeof quoted, "\"%.*s%s\"", (int)size, name, name[size] ? "..." : "");
    if (strstr(names->text, quoted) || (used > 0 && names->text[used - 1] != '"')) return;
    size_t room = sizeof names->text - used;
    if (strlen(", ") + strlen(quoted) + sizeof MORE <= room)
        snprintf(names->text + used, room, "%s%s", used ? ", " : "", quoted);
    else
        snprintf(names->text + used, room, MORE);
}

static void add_passed(sw_survey *survey, const sw_record_notes *notes, const char *name)
{
    add_name(&survey->passed, name);
    if (sw_column_is_among(name, target_names)) add_name(&survey->targets, name);
    if (!notes->is_rendered && sw_column_is_among(name, chat_names)) add_name(&survey->chats, name);
    if (notes->has_prompt && sw_column_is_among(name, context_names))
        add_name(&survey->contexts, name);
}

static sw_status add_columns(sw_survey *survey, const sw_record_notes *notes)
{
    sw_buffer *last = &survey->last_columns;
    const char *list = notes->column_list;
    size_t size = notes->column_list_size;
    if (size == 0 || (size == last->size && memcmp(list, last->data, size) == 0)) return SW_OK;
    survey->uses_chat_name = false;
    for (const char *entry = list; entry < list + size; entry += strlen(entry) + 1) {
        const char *name = entry + 1;
        if (*entry == SW_COLUMN_USED || *entry == SW_COLUMN_INPUT)
            add_name(&survey->used, name);
        else
            add_passed(survey, notes, name);
        survey->uses_chat_name |= *entry == SW_COLUMN_USED && sw_is_chat_name(name);
        if (*entry == SW_COLUMN_INPUT) add_name(&survey->inputs, name);
        if (*entry == SW_COLUMN_PASSED_TEXT) add_name(&survey->texts, name);
    }
    last->size = 0;
    return sw_buffer_append(last, list, size);
}

sw_status sw_survey_add(sw_survey *survey, const sw_raw_record *raw, const sw_record_notes *notes)
{
    if (survey->file != raw->file) {
        survey->file = raw->file;
        survey->last_columns.size = 0;
        survey->uses_chat_name = false;
        survey->first_line = raw->line;
        survey->implied_key = notes->implied_key;
    }
    /* A record that has lost its text must not pass off the only other field as that. */
    if (survey->implied_key != notes->implied_key)
        return SW_FAIL(
            SW_ERR_INPUT,
            "the record has other keys than that on %s %" PRId64
            ", and one of them has no \"text\", or lacks another column; see --text-column",
            raw->unit, survey->first_line);
    survey->surrogate_count += notes->surrogate_count;
    survey->chat_count += notes->is_chat;
    survey->rendered_count += notes->is_rendered;
    survey->instruction_count += notes->is_instruction;
    survey->pair_count += notes->has_prompt && !notes->is_rendered;
    survey->blank_mask_count += notes->has_blank_mask;
    survey->seam_counts[notes->seam]++;
    SW_TRY(add_columns(survey, notes));
    if (!notes->is_chat || !survey->uses_chat_name) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the record is a chat, and that on %s %" PRId64
                   " is none; correct that one, or take it out",
                   raw->unit, survey->first_line);
}

static void warn_of_records(const sw_data_source *source, const char *label, int64_t count,
                            const char *what)
{
    if (count > 0)
        sw_observer_noticef(&source->observer, "warning: %s: in %" PRId64 " record%s %s", label,
                            count, sw_plural(count), what);
}

static void tell_of_chats(const sw_survey *survey, const sw_data_source *source, const char *label)
{
    const sw_observer *observer = &source->observer;
    if (survey->instruction_count > 0)
        sw_observer_noticef(
            observer,
            "%s: each instruction and its answer become a chat, in the form of the chat template",
            label);
    warn_of_records(
        source, label, survey->chat_count,
        "a chat is taken as plain text, brackets and all, as the file's first record is no chat");
    if (survey->pair_count > 0 && survey->has_template)
        sw_observer_noticef(observer,
                            "%s: a prompt and completion that are strings are taken as they are; "
                            "only lists of turns go through the chat template",
                            label);
    if (survey->chats.text[0] && source->kind == SW_SAMPLES_CAUSAL)
        sw_observer_noticef(observer,
                            "warning: %s: nothing is learned from %s, and no chat template is "
                            "applied; to train on chats, "
                            "name a column of turns with --text-column, or give --chat-template "
                            "and no column's flag",
                            label, survey->chats.text);
    if (survey->rendered_count > 0) return;
    if (source->chat_template)
        sw_observer_noticef(
            observer, "warning: --chat-template has no effect on %s, which has no chats", label);
    if (source->train_on == SW_TRAIN_ON_ALL && survey->pair_count == 0)
        sw_observer_noticef(
            observer, "warning: --train-on has no effect on %s, which has no chats or prompts",
            label);
}

void sw_survey_tell(const sw_survey *survey, const sw_data_source *source)
{
    const sw_observer *observer = &source->observer;
    char label[256];
    sw_source_label(source, label, sizeof label);
    if (survey->inputs.text[0])
        sw_observer_noticef(observer,
                            "%s: a prompt is the instruction and then, after a blank line, %s",
                            label, survey->inputs.text);
    if (survey->surrogate_count > 0)
        sw_observer_noticef(observer, "%s: %" PRId64 " lone surrogate%s became U+FFFD", label,
                            survey->surrogate_count, sw_plural(survey->surrogate_count));
    if (survey->texts.text[0])
        sw_observer_noticef(observer,
                            "warning: %s: the model never sees the text in %s; --pair-column makes "
                            "it the second of a pair",
                            label, survey->texts.text);
    if (sw_kind_is_labelled(source->kind)) return;
    tell_of_chats(survey, source, label);
    if (survey->targets.text[0])
        sw_observer_noticef(
            observer,
            "warning: %s: nothing is learned from %s: this is a language model, and no "
            "classifier (see --task) or preference model",
            label, survey->targets.text);
    if (survey->contexts.text[0])
        sw_observer_noticef(observer,
                            "warning: %s: the model never sees %s; write into the prompt what the "
                            "completion depends on",
                            label, survey->contexts.text);
    warn_of_records(source, label, survey->blank_mask_count,
                    "the mask is all zeros, so that no token takes loss");
    warn_of_records(source, label, survey->seam_counts[SW_SEAM_AFTER_SPACE],
                    "the prompt ends with a space, which becomes a token of its own; the space "
                    "belongs at the start of the completion, where it joins the first word");
    warn_of_records(
        source, label, survey->seam_counts[SW_SEAM_WITHIN_WORD],
        "the prompt runs into the completion, since nothing is put between them; a "
        "space belongs at the start of the completion, a line break at the prompt's end");
}

void sw_survey_free(sw_survey *survey)
{
    sw_buffer_free(&survey->last_columns);
}
