/* A training run, from the settings to the saved model. */
#ifndef SW_TRAIN_TRAINER_H
#define SW_TRAIN_TRAINER_H

#include "train/evaluate.h"
#include "train/reports/summary.h"

typedef struct sw_step_report {
    sw_step_result result;
    int64_t epoch; /* from 1 */
    int64_t sample_count, token_count;
    double seconds;
    double wait_seconds;               /* for other ranks or transfers; the mean over ranks */
    int64_t sent_bytes, message_count; /* the most of any rank, since the step before */
    bool scales_loss;
} sw_step_report;

typedef struct sw_eval_report {
    int64_t step;
    sw_evaluation model, ema;
    bool has_ema;
} sw_eval_report;

/* All are called on every rank, and borrow their arguments for the call. */
typedef struct sw_reporter {
    sw_observer observer;
    void (*planned)(void *context, const sw_summary *summary);
    void (*stepped)(void *context, const sw_step_report *report);
    void (*evaluated)(void *context, const sw_eval_report *report);
    /* From here on the run asks `stop_signal` after each step and during evaluations, and unless
     * all ranks give 0, it saves and stops. The number that one of them gave goes to `stopped`; 0
     * for --stop-after. */
    void (*became_stoppable)(void *context);
    int (*stop_signal)(void *context);
    void (*stopped)(void *context, int signal);
    /* Under --min-ranks, after each change of ranks and before `planned` again. */
    void (*regrouped)(void *context);
    sw_status (*compare_flags)(void *context); /* collective */
    void *context;
} sw_reporter;

/* Bad input fails before anything is written. A run that saved and stopped before its end is
 * SW_ERR_INTERRUPTED, unless --patience ended it. Collective. */
sw_status sw_train(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter);

#endif
