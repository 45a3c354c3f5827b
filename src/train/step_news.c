#include "train/step_news.h"

#include "base/numbers.h"
#include "comm/comm.h"

static void merge(void *into, const void *from, size_t size_bytes)
{
    (void)size_bytes;
    sw_step_news *news = into;
    const sw_step_news *other = from;
    news->token_count += other->token_count;
    news->wait_ns += other->wait_ns;
    news->sent_bytes = sw_max(news->sent_bytes, other->sent_bytes);
    news->message_count = sw_max(news->message_count, other->message_count);
    news->next_label_count += other->next_label_count;
    news->signal = (int32_t)sw_max(news->signal, other->signal);
    news->is_saving |= other->is_saving;
    news->has_newcomer |= other->has_newcomer;
    news->wants_copy |= other->wants_copy;
}

sw_status sw_step_news_share(sw_comm *comm, sw_step_news *news)
{
    return sw_combine(comm, (sw_call){"the end of a step", 0}, news, sizeof *news, merge);
}
