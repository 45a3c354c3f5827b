#include "data/tokenizer/parts.h"

#include "base/numbers.h"
#include "data/utf8.h"

static sw_status read_prepend(sw_normalize_step *step, const json_t *spec)
{
    const char *start = "";
    SW_TRY(sw_json_require(spec, "prepend", "Prepend"));
    SW_TRY(sw_json_get_string(spec, "prepend", "Prepend", &start));
    step->start = sw_strdup(start);
    return step->start ? SW_OK : SW_ERR_MEMORY;
}

static sw_status read_step(sw_normalize_step *step, const json_t *spec)
{
    static const struct {
        const char *type;
        sw_normal_form form;
    } forms[] = {{"NFD", {false, false}},
                 {"NFC", {true, false}},
                 {"NFKD", {false, true}},
                 {"NFKC", {true, true}}};
    for (size_t i = 0; i < SW_COUNT_OF(forms); i++) {
        if (!sw_part_is(spec, forms[i].type)) continue;
        step->kind = SW_NORMALIZE_TO_FORM;
        step->form = forms[i].form;
        return SW_OK;
    }
    if (sw_part_is(spec, "BertNormalizer") || sw_part_is(spec, "Lowercase")) {
        step->kind = SW_NORMALIZE_AS_BERT;
        return sw_bert_normalizer_read(&step->bert, spec);
    }
    if (sw_part_is(spec, "Replace")) {
        step->kind = SW_NORMALIZE_BY_REPLACING;
        return sw_replacement_read(&step->replacement, spec);
    }
    if (sw_part_is(spec, "Prepend")) {
        step->kind = SW_NORMALIZE_BY_PREPENDING;
        return read_prepend(step, spec);
    }
    if (!sw_part_is(spec, "Strip")) return sw_part_refuse(spec, "normalizer");
    step->kind = SW_NORMALIZE_BY_STRIPPING;
    SW_TRY(sw_json_get_bool(spec, "strip_left", "Strip", &step->strips_left));
    return sw_json_get_bool(spec, "strip_right", "Strip", &step->strips_right);
}

sw_status sw_normalizer_read(sw_normalizer *normalizer, const json_t *spec)
{
    if (!spec) return SW_OK;
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "normalizers");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(sw_normalizer_read(normalizer, json_array_get(parts, i)));
        return SW_OK;
    }
    if (normalizer->step_count == SW_MAX_STEPS)
        return SW_FAIL(SW_ERR_INPUT, "there are more than %d normalizers", SW_MAX_STEPS);
    return read_step(&normalizer->steps[normalizer->step_count++], spec);
}

void sw_normalizer_free(sw_normalizer *normalizer)
{
    for (int i = 0; i < normalizer->step_count; i++) {
        sw_replacement_free(&normalizer->steps[i].replacement);
        sw_free(normalizer->steps[i].start);
    }
}

static sw_passage strip(const sw_normalize_step *step, sw_passage passage)
{
    size_t end = passage.size;
    if (step->strips_right) end = sw_utf8_skip_spaces_back(passage.text, end);
    size_t begin = step->strips_left ? sw_utf8_skip_spaces(passage.text, end, 0) : 0;
    return sw_passage_part(passage, begin, end);
}

static sw_status run_step(const sw_normalize_step *step, sw_normalizer_scratch *scratch,
                          sw_passage passage, size_t size_limit, sw_rewrite *out)
{
    SW_TRY(sw_rewrite_start(out, passage));
    switch (step->kind) {
    case SW_NORMALIZE_AS_BERT:
        return sw_bert_normalizer_apply(&step->bert, &scratch->run, passage, out);
    case SW_NORMALIZE_TO_FORM: return sw_normal_form_apply(step->form, &scratch->run, passage, out);
    case SW_NORMALIZE_BY_REPLACING:
        return sw_replacement_apply(&step->replacement, &scratch->search, passage, size_limit, out);
    case SW_NORMALIZE_BY_PREPENDING:
        return sw_rewrite_prepend(out, scratch->is_continuation ? "" : step->start, passage);
    default: return sw_rewrite_copy(out, strip(step, passage));
    }
}

sw_status sw_normalizer_apply(const sw_normalizer *normalizer, sw_normalizer_scratch *scratch,
                              sw_passage *passage)
{
    size_t size_limit = sw_growth_limit(passage->size);
    scratch->run.count = scratch->run.origin_count = 0; /* a failure may have left some */
    for (int i = 0; i < normalizer->step_count && passage->size > 0; i++) {
        sw_rewrite *out = &scratch->results[i % 2];
        SW_TRY(run_step(&normalizer->steps[i], scratch, *passage, size_limit, out));
        *passage = sw_rewrite_result(out);
    }
    return SW_OK;
}

void sw_normalizer_scratch_free(sw_normalizer_scratch *scratch)
{
    sw_rewrite_free(&scratch->results[0]);
    sw_rewrite_free(&scratch->results[1]);
    sw_decomposition_free(&scratch->run);
    sw_search_free(&scratch->search);
}
