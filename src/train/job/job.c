#include "train/job/job.h"

#include <string.h>
#include <sys/stat.h>

#include "train/job/agreement.h"
#include "train/job/lead.h"
#include "train/source/locate.h"
#include "train/source/weights.h"

static sw_status refuse_pipes(const sw_paths *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat info;
        const char *path = paths->items[i];
        if (strcmp(path, "-") == 0 || (stat(path, &info) == 0 && S_ISFIFO(info.st_mode)))
            return SW_FAIL(SW_ERR_INPUT,
                           "%s can be read only once, which several ranks or a preset can't do "
                           "with; save it to a file",
                           strcmp(path, "-") == 0 ? "standard input" : path);
    }
    return SW_OK;
}

static sw_status open_source(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    if (sw_comm_size(job->comm) > 1 || sw_names_preset(settings->model)) {
        SW_TRY(refuse_pipes(&settings->data));
        SW_TRY(refuse_pipes(&settings->eval_data));
    }
    return sw_source_open(&job->source, settings, observer);
}

typedef struct reading {
    sw_job *job;
    const sw_settings *settings;
    int thread_count;
} reading;

static sw_status open_feeds(void *context, const sw_observer *observer)
{
    const reading *task = context;
    sw_job *job = task->job;
    const sw_settings *settings = task->settings;
    if (settings->data.count)
        SW_TRY(sw_feed_create(&job->source, settings, &settings->data, task->thread_count, observer,
                              &job->data));
    if (settings->eval_data.count)
        SW_TRY(sw_feed_create(&job->source, settings, &settings->eval_data, task->thread_count,
                              observer, &job->eval_data));
    return SW_OK;
}

/* One rank tokenizes on all of its host's threads, and the others then find the cache filled. */
static sw_status read_data(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    sw_comm *comm = job->comm;
    reading task = {job, settings, sw_comm_thread_count(comm) * sw_comm_local_size(comm)};
    SW_TRY(sw_lead(comm, open_feeds, &task, observer));
    task.thread_count = sw_comm_thread_count(comm);
    return sw_comm_agree(comm, sw_comm_local_rank(comm) == 0 ? SW_OK : open_feeds(&task, observer));
}

sw_status sw_job_open(sw_job *job, sw_comm *comm, const sw_settings *settings,
                      const sw_observer *observer)
{
    *job = (sw_job){.comm = comm};
    SW_TRY(sw_comm_agree(comm, sw_settings_check(settings, sw_comm_size(comm))));

    sw_hub_options hub = {
        .skip_weights = settings->from_scratch, .check_context = settings, .observer = *observer};
    SW_TRY(sw_locate_model_together(comm, settings->model, &hub, &job->source.folder));
    SW_TRY(sw_comm_agree(comm, open_source(job, settings, observer)));
    SW_TRY(sw_check_same_source(comm, &job->source));
    SW_TRY(read_data(job, settings, observer));
    SW_TRY(sw_check_same_data(comm, "--data", job->data));
    return sw_check_same_data(comm, "--eval-data", job->eval_data);
}

sw_status sw_job_load(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    sw_comm *comm = job->comm;
    if (!settings->from_scratch && !settings->skips_weights)
        SW_TRY(sw_check_same_weights(comm, job->source.folder.text));
    SW_TRY(sw_weights_create_model(comm, &job->source, settings, observer, &job->model,
                                   &job->has_trained_weights));
    SW_TRY(sw_comm_agree(comm, sw_runner_create(job->source.arch, job->model,
                                                sw_comm_thread_count(comm), &job->runner)));
    sw_runner_set_recompute(job->runner, settings->recompute);
    return SW_OK;
}

sw_status sw_job_open_frozen(sw_job *job, sw_comm *comm, const sw_settings *settings,
                             const sw_observer *observer)
{
    SW_TRY(sw_job_open(job, comm, settings, observer));
    SW_TRY(sw_job_load(job, settings, observer));
    if (!job->has_trained_weights)
        sw_observer_noticef(observer, "warning: %s has no weights, so they are random",
                            settings->model);
    return SW_OK;
}

void sw_job_close(sw_job *job)
{
    sw_runner_destroy(job->runner);
    sw_model_destroy(job->model);
    sw_feed_destroy(job->data);
    sw_feed_destroy(job->eval_data);
    sw_source_close(&job->source);
}
