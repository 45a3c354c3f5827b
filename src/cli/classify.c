#include "cli/classify.h"

#include <stdio.h>

#include "cli/streams.h"
#include "train/classify.h"

static int64_t likeliest(const float *scores, int64_t count)
{
    int64_t best = 0;
    for (int64_t i = 1; i < count; i++)
        if (scores[i] > scores[best]) best = i;
    return best;
}

/* Overwrites the scores that it shows. */
static void print_place(const sw_label_set *labels, float *scores, int64_t top_count)
{
    if (labels->is_regression) {
        printf("%.7g\n", scores[0]);
        return;
    }
    cli_print("%s", labels->names[likeliest(scores, labels->count)]);
    putchar('\n');
    for (int64_t i = 0; i < top_count && i < labels->count; i++) {
        int64_t best = likeliest(scores, labels->count);
        cli_print("  %.4f  %s", scores[best], labels->names[best]);
        putchar('\n');
        scores[best] = -1;
    }
}

sw_status cli_classify(sw_job *job, const cli_options *options, const sw_observer *observer)
{
    const sw_label_set *labels = job->source.labels;
    const char *text = options->operands.items[0];
    const char *second = options->operands.count > 1 ? options->operands.items[1] : NULL;
    sw_classification found = {0};
    sw_status status = sw_comm_agree(job->comm, sw_classify(job, text, second, observer, &found));
    bool prints = status == SW_OK && sw_comm_rank(job->comm) == 0;
    for (int64_t place = 0; prints && place < found.place_count; place++) {
        if (found.spans.count) {
            const int32_t *span = found.spans.items + 2 * place;
            cli_print("%.*s", (int)(span[1] - span[0]), text + span[0]);
            putchar('\t');
        }
        print_place(labels, found.scores + place * labels->count, options->top_count);
    }
    sw_classification_free(&found);
    return status;
}
