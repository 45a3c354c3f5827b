#include "train/job/vocabulary.h"

#include <inttypes.h>

#include "comm/comm.h"
#include "train/source/added_tokens.h"

static bool has_id_from(const sw_job *job, const sw_feed *feed, int64_t first)
{
    return feed &&
           sw_feed_highest_id(feed, sw_comm_rank(job->comm), sw_comm_size(job->comm)) >= first;
}

static void warn_of_frozen_rows(const sw_layout *layout, int64_t row_count,
                                const sw_observer *observer)
{
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->frozen && info->shape[0] == row_count)
            sw_observer_noticef(observer,
                                "warning: --freeze keeps %s from learning, so the added tokens all "
                                "stay alike in it",
                                info->name);
    }
}

sw_status sw_job_fit_vocabulary(sw_job *job, const sw_settings *settings,
                                const sw_observer *observer)
{
    sw_source *source = &job->source;
    int64_t row_count = sw_arch_get_facts(source->arch)->vocab_size;
    int64_t token_count = sw_source_id_limit(source, settings);
    if (token_count == row_count) return SW_OK;
    bool is_needed = has_id_from(job, job->data, row_count) ||
                     (settings->eval_data.count && has_id_from(job, job->eval_data, row_count));
    SW_TRY(sw_any(job->comm, (sw_call){"looking for added tokens", 0}, &is_needed));
    const char *last = sw_tokenizer_token(source->tokenizer, (int32_t)token_count - 1);
    if (!is_needed) {
        sw_observer_noticef(observer,
                            "warning: the tokenizer has %" PRId64 " tokens and the model %" PRId64
                            ". The data has none of the others, such as %s, so the embedding stays "
                            "as it is",
                            token_count, row_count, last);
        return SW_OK;
    }
    SW_TRY(sw_comm_agree(job->comm, sw_source_grow(source, settings)));
    sw_observer_noticef(
        observer,
        "The embedding grows from %" PRId64 " to %" PRId64 " rows for added tokens, such as %s%s",
        row_count, token_count, last,
        source->adapter.holds ? ". It is trained whole, and saved with the adapter" : "");
    warn_of_frozen_rows(sw_arch_layout(source->arch), token_count, observer);
    return SW_OK;
}
