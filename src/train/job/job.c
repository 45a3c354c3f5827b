#include "train/job/job.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/memory.h"
#include "check/first_trial.h"
#include "comm/comm.h"
#include "safetensors/safetensors.h"
#include "tasks/tally.h"
#include "train/job/agreement.h"
#include "train/job/lead.h"
#include "train/job/vocabulary.h"
#include "train/source/locate.h"
#include "train/source/turn_end.h"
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

static uint64_t hash_paths(uint64_t hash, const sw_paths *paths)
{
    hash = XXH3_64bits_withSeed(&paths->count, sizeof paths->count, hash);
    for (size_t i = 0; i < paths->count; i++)
        hash = XXH3_64bits_withSeed(paths->items[i], strlen(paths->items[i]), hash);
    return hash;
}

/* Ranks of a host that have this in common mean the same files. */
static uint64_t data_subject(const sw_settings *settings)
{
    sw_path here = {""};
    if (!getcwd(here.text, sizeof here.text)) here.text[0] = '\0';
    uint64_t hash = XXH3_64bits(here.text, strlen(here.text));
    return hash_paths(hash_paths(hash, &settings->data), &settings->eval_data);
}

typedef struct reading {
    sw_job *job;
    const sw_settings *settings;
    int thread_count;
    const sw_paths *paths; /* these two are of the feed that is being opened */
    sw_feed **feed;
    sw_buffer note; /* from a host's first rank to the others */
} reading;

/* It learns its vocabulary from the data. */
static sw_status open_preset(void *context, const sw_observer *observer)
{
    reading *task = context;
    if (task->job->source.folder.text[0]) return SW_OK;
    return sw_source_open_preset(&task->job->source, task->settings, observer, &task->note);
}

static sw_status open_feed(void *context, const sw_observer *observer)
{
    reading *task = context;
    if (task->paths->count == 0) return SW_OK;
    sw_buffer *note = sw_comm_local_size(task->job->comm) > 1 ? &task->note : NULL;
    return sw_feed_create(&task->job->source, task->settings, task->paths, task->thread_count,
                          observer, note, task->feed);
}

/* One rank goes through the data on all of its host's threads, and tells the others what it found.
 */
static sw_status read_once_a_host(sw_lead_task read, reading task, const sw_observer *observer)
{
    sw_comm *comm = task.job->comm;
    task.thread_count = sw_comm_thread_count(comm) * sw_comm_local_size(comm);
    sw_status status = sw_lead(comm, read, &task, observer);
    if (status == SW_OK) status = sw_lead_pass_on(comm, data_subject(task.settings), &task.note);
    task.thread_count = sw_comm_thread_count(comm);
    if (status == SW_OK) status = sw_lead_follow(comm, read, &task, observer);
    sw_buffer_free(&task.note);
    return status;
}

/* Files that don't open are reported by whoever needs them. */
static sw_status share_headers(sw_comm *comm, sw_source *source, const sw_settings *settings)
{
    sw_status status = SW_OK;
    if (sw_comm_rank(comm) == 0 && source->folder.text[0] && !settings->from_scratch)
        status = sw_safetensors_read_headers(source->folder.text, &source->headers);
    return sw_pass_on(comm, (sw_call){"reading the model's headers", 0},
                      status == SW_ERR_MEMORY ? status : SW_OK, &source->headers);
}

/* What only rank 0 has looked for in the weights. A resumed run doesn't compare the hosts' copies
 * of them, and needs none but rank 0's. */
static sw_status share_findings(sw_comm *comm, sw_source *source, const sw_settings *settings)
{
    bool is_untied = source->is_untied;
    SW_TRY(sw_comm_broadcast(comm, &is_untied, sizeof is_untied, 0));
    sw_buffer tensors = {0};
    sw_status status = sw_pass_on(comm, (sw_call){"reading the model's other tensors", 0},
                                  sw_carried_pack_tensors(&source->carried, &tensors), &tensors);
    if (status == SW_OK && source->is_follower && source->folder.text[0]) {
        status = sw_carried_unpack_tensors(&source->carried, &tensors);
        if (status == SW_OK && is_untied) status = sw_source_untie(source, settings);
    }
    sw_buffer_free(&tensors);
    return sw_comm_agree(comm, status);
}

static sw_status open_source(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    sw_comm *comm = job->comm;
    bool is_folder = job->source.folder.text[0] != '\0';
    sw_status status = SW_OK;
    if (sw_comm_size(comm) > 1 || !is_folder) {
        status = refuse_pipes(&settings->data);
        if (status == SW_OK) status = refuse_pipes(&settings->eval_data);
    }
    job->source.is_follower = sw_comm_rank(comm) != 0;
    if (status == SW_OK && is_folder) status = sw_source_open(&job->source, settings, observer);
    SW_TRY(sw_comm_agree(comm, status));
    SW_TRY(share_findings(comm, &job->source, settings));
    return read_once_a_host(open_preset, (reading){.job = job, .settings = settings}, observer);
}

static sw_status read_data(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    reading data = {job, settings, .paths = &settings->data, .feed = &job->data};
    reading eval_data = {job, settings, .paths = &settings->eval_data, .feed = &job->eval_data};
    sw_status status = read_once_a_host(open_feed, data, observer);
    if (status == SW_ERR_INPUT && job->source.labels && !job->source.awaits_labels &&
        !sw_arch_get_facts(job->source.arch)->is_configs_head)
        return SW_FAIL_WITHIN(status, "by its config, %s is not trained for this --task",
                              settings->model);
    SW_TRY(status);
    if (job->data && job->source.awaits_labels)
        status = sw_source_adopt_labels(&job->source, settings, sw_feed_labels(job->data));
    if (status == SW_OK && job->data && settings->eval_fraction > 0)
        status = sw_feed_hold_out(job->data, settings, &job->eval_data);
    SW_TRY(sw_comm_agree(job->comm, status));
    return read_once_a_host(open_feed, eval_data, observer);
}

static void warn_of_odd_tag(const sw_source *source, const sw_observer *observer)
{
    const char *odd = source->task->head == SW_HEAD_TOKEN ? sw_tally_odd_tag(source->labels) : NULL;
    if (odd)
        sw_observer_noticef(observer,
                            "warning: \"%s\" is no tag like O or B-PER, so f1 is the mean over the "
                            "classes of words, and not over whole entities",
                            odd);
}

sw_status sw_job_open(sw_job *job, sw_comm *comm, const sw_settings *settings,
                      const sw_observer *observer)
{
    *job = (sw_job){.comm = comm};
    SW_TRY(sw_comm_agree(comm, sw_settings_check(settings, sw_comm_size(comm))));

    sw_hub_options hub = {.skip_weights = settings->from_scratch,
                          .prefers_cache = settings->has_regrouped,
                          .check_context = settings,
                          .observer = *observer};
    SW_TRY(sw_locate_model_together(comm, settings->model, &hub, &job->source.folder));
    SW_TRY(share_headers(comm, &job->source, settings));
    SW_TRY(open_source(job, settings, observer));
    SW_TRY(sw_check_same_source(comm, &job->source));
    SW_TRY(read_data(job, settings, observer));
    SW_TRY(sw_check_same_data(comm, "--data", job->data));
    SW_TRY(sw_check_same_data(comm, "--eval-data", job->eval_data));
    SW_TRY(sw_job_fit_vocabulary(job, settings, observer));
    if (job->data) warn_of_odd_tag(&job->source, observer);
    bool has_chats = job->data && sw_feed_info(job->data)->chat_count > 0;
    return sw_comm_agree(comm,
                         has_chats ? sw_turn_end_carry(&job->source, settings, observer) : SW_OK);
}

sw_status sw_job_load(sw_job *job, const sw_settings *settings, const sw_observer *observer)
{
    sw_comm *comm = job->comm;
    sw_memory_trim(); /* parsing a tokenizer leaves many times its size in small pieces */
    SW_TRY(sw_try_before_run(comm, sw_settings_model_config(settings).compute_dtype));
    if (!settings->from_scratch && !settings->skips_weights)
        SW_TRY(sw_check_same_weights(comm, &job->source));
    SW_TRY(sw_weights_create_model(comm, &job->source, settings, observer, &job->model,
                                   &job->has_trained_weights));
    SW_TRY(sw_comm_agree(comm, sw_runner_create(job->source.arch, job->model,
                                                sw_comm_thread_count(comm), &job->runner)));
    sw_runner_set_int8(job->runner, settings->precision == SW_PRECISION_INT8);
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

sw_status sw_job_topology(const sw_job *job, const sw_settings *settings, sw_topology *out)
{
    sw_model_config config = sw_settings_model_config(settings);
    return sw_topology_choose(&config, sw_hosts_of(job->comm), out);
}

void sw_job_close(sw_job *job)
{
    sw_runner_destroy(job->runner);
    sw_model_destroy(job->model);
    sw_feed_destroy(job->data);
    sw_feed_destroy(job->eval_data);
    sw_source_close(&job->source);
}
