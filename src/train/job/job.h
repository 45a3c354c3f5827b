/* What training, evaluation and prediction all need: a model spread over the ranks, and its data.
 *
 * Note "failing together": a collective function of this layer fails on all ranks or on none. Work
 * that each rank does alone goes through sw_comm_agree() during set-up, where bad input is
 * expected, and through sw_comm_abort() within a step, where agreeing would cost a round of
 * messages. */
#ifndef SW_TRAIN_JOB_JOB_H
#define SW_TRAIN_JOB_JOB_H

#include "engine/topology.h"
#include "train/job/feed.h"

typedef struct sw_job {
    sw_comm *comm;
    sw_source source;
    sw_feed *data, *eval_data; /* NULL where the settings name no file */
    sw_model *model;
    bool has_trained_weights;
    sw_runner *runner;
    const char *arithmetic; /* only in training: see arithmetic.h */
} sw_job;

/* Reads the config, the tokenizer and the data. Borrows `comm`. Release `job` with sw_job_close()
 * whatever the outcome. Collective. */
sw_status sw_job_open(sw_job *job, sw_comm *comm, const sw_settings *settings,
                      const sw_observer *observer);

/* Makes the model and its runner, which is what takes the memory. Collective. */
sw_status sw_job_load(sw_job *job, const sw_settings *settings, const sw_observer *observer);

/* Both, for a job that only reads the weights. Warns if they are untrained. Collective. */
sw_status sw_job_open_frozen(sw_job *job, sw_comm *comm, const sw_settings *settings,
                             const sw_observer *observer);

/* What the job's model has, or would have with these settings. Not collective. */
sw_status sw_job_topology(const sw_job *job, const sw_settings *settings, sw_topology *out);

/* Accepts a zeroed job. Not collective. */
void sw_job_close(sw_job *job);

#endif
