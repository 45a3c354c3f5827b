/* Loss and scores over a dataset. Each sample counts once, and the figures have the same bits on
 * any number of ranks. */
#ifndef SW_TRAIN_EVALUATE_H
#define SW_TRAIN_EVALUATE_H

#include "train/job/job.h"

typedef struct sw_evaluation {
    double loss;                       /* the mean over the labels; NaN if there are none */
    double accuracy, f1, pearson;      /* as in sw_scores */
    bool has_named_labels, has_values; /* as in sw_task */
    int64_t label_count, token_count, sample_count;
} sw_evaluation;

typedef struct sw_stop_check {
    int (*signal)(void *context); /* the number of one that tells this rank to stop, or 0 */
    void *context;
    int agreed_signal; /* is set on all ranks alike if they left off */
} sw_stop_check;

/* Evaluates the model that the job's runner has now. Soon after any rank's `stop`, which may be
 * NULL, gives a signal, all ranks leave off with SW_ERR_INTERRUPTED. Collective. */
sw_status sw_evaluate_feed(sw_job *job, sw_feed *feed, const sw_observer *observer,
                           sw_stop_check *stop, sw_evaluation *out);

/* Evaluates the settings' model on their data. Collective. */
sw_status sw_evaluate(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                      sw_evaluation *out);

#endif
