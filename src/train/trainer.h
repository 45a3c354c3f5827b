/* A training run, from the settings to the saved model. */
#ifndef SW_TRAIN_TRAINER_H
#define SW_TRAIN_TRAINER_H

#include "train/evaluate.h"
#include "train/summary.h"

typedef struct sw_step_report {
    sw_step_result result;
    int64_t epoch; /* from 1 */
    int64_t sample_count, token_count;
    double seconds;
    double wait_seconds; /* for other ranks or transfers; the mean over ranks */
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
    void *context;
} sw_reporter;

/* Bad input fails before anything is written. Collective. */
sw_status sw_train(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter);

#endif
