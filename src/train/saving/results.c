#include "train/saving/results.h"

#include <inttypes.h>

#include "base/json.h"
#include "checkpoint/series.h"
#include "train/saving/export.h"
#include "train/saving/output.h"

/* A new best, until it has that file. */
#define NEXT_SUFFIX ".next"

typedef sw_status (*exporter)(const sw_source *source, sw_model *model, const char *folder,
                              sw_dtype dtype, bool is_shared);

static bool leads(const sw_results *self)
{
    return sw_comm_rank(self->job->comm) == 0;
}

static sw_status path_of(const sw_results *self, const char *name, const char *suffix, sw_path *out)
{
    return sw_path_format(out, "%s/%s%s", self->settings->out, name, suffix);
}

/* Zeroed if the folder is missing or doesn't say. Not collective. */
static sw_status read_best(const sw_results *self, const char *name, sw_standing *out)
{
    sw_path path;
    *out = (sw_standing){0};
    SW_TRY(path_of(self, name, "/" SW_BEST_FILE, &path));
    if (!sw_path_exists(path.text)) return SW_OK;
    json_t *object = NULL;
    sw_status status = sw_json_read(path.text, &object);
    if (status == SW_OK) status = sw_standing_from_json(object, path.text, out);
    json_decref(object);
    if (status != SW_ERR_INPUT) return status;
    sw_observer_noticef(self->observer, "warning: %s", sw_last_error());
    *out = (sw_standing){0};
    return SW_OK;
}

/* Not collective. */
static sw_status install_best(const sw_results *self, const char *name, const sw_standing *best)
{
    sw_path next, file, folder;
    SW_TRY(path_of(self, name, NEXT_SUFFIX, &next));
    SW_TRY(path_of(self, name, NEXT_SUFFIX "/" SW_BEST_FILE, &file));
    SW_TRY(path_of(self, name, "", &folder));
    json_t *object = json_pack("{sI sf sI}", "step", (json_int_t)best->step, "loss", best->loss,
                               "data", (json_int_t)best->data);
    sw_status status = sw_json_write(file.text, object);
    json_decref(object);
    return sw_export_end(next.text, folder.text, status);
}

static sw_status offer(const sw_results *self, exporter export, const char *name,
                       const sw_standing *candidate)
{
    const sw_job *job = self->job;
    sw_path next;
    sw_standing kept = {0};
    sw_status status = path_of(self, name, NEXT_SUFFIX, &next);
    if (status == SW_OK && leads(self)) status = read_best(self, name, &kept);
    SW_TRY(sw_comm_agree(job->comm, status));
    SW_TRY(sw_comm_broadcast(job->comm, &kept, sizeof kept, 0));
    if (!sw_standing_falls_to(&kept, candidate->data, candidate->loss)) return SW_OK;
    SW_TRY(
        export(&job->source, job->model, next.text, self->settings->save_dtype, self->shares_out));
    return sw_comm_agree(job->comm, leads(self) ? install_best(self, name, candidate) : SW_OK);
}

sw_status sw_results_offer_best(const sw_results *results, int64_t step, double loss)
{
    sw_standing candidate = {sw_standing_data(results->job->eval_data), loss, .step = step};
    if (results->job->source.adapter.holds)
        SW_TRY(offer(results, sw_export_adapter, SW_OUTPUT_ADAPTER_BEST, &candidate));
    return offer(results, sw_export_model, SW_OUTPUT_BEST, &candidate);
}

/* Without a model, removes an older one of this name. */
static sw_status save(const sw_results *self, exporter export, sw_model *model, const char *name)
{
    sw_path folder;
    SW_TRY(sw_comm_agree(self->job->comm, path_of(self, name, "", &folder)));
    if (!model)
        return sw_comm_agree(self->job->comm, leads(self) ? sw_path_remove(folder.text) : SW_OK);
    SW_TRY(export(&self->job->source, model, folder.text, self->settings->save_dtype,
                  self->shares_out));
    sw_observer_noticef(self->observer, "Saved %s", folder.text);
    return SW_OK;
}

/* What a kill during an offer may have left. Not collective. */
static sw_status remove_leftovers(const sw_results *self, const char *name)
{
    sw_path next, partial;
    SW_TRY(path_of(self, name, NEXT_SUFFIX, &next));
    SW_TRY(path_of(self, name, NEXT_SUFFIX SW_PARTIAL_SUFFIX, &partial));
    SW_TRY(sw_path_remove(next.text));
    return sw_path_remove(partial.text);
}

/* `lowest` is NULL if this run keeps no such folder. Not collective. */
static sw_status conclude_best(const sw_results *self, const char *name, const sw_standing *lowest)
{
    const char *out = self->settings->out;
    SW_TRY(remove_leftovers(self, name));
    if (!lowest) {
        if (sw_dir_has(out, name))
            sw_observer_noticef(self->observer,
                                "warning: %s/%s is from before, and was left as it is", out, name);
        return SW_OK;
    }
    sw_standing kept;
    SW_TRY(read_best(self, name, &kept));
    if (kept.data)
        sw_observer_noticef(self->observer,
                            "Kept %s/%s from step %" PRId64 ", with a held-out loss of %.4f", out,
                            name, kept.step, kept.loss);
    if (lowest->data && sw_standing_falls_to(&kept, lowest->data, lowest->loss))
        sw_observer_noticef(self->observer,
                            "warning: step %" PRId64
                            " had the lowest held-out loss, %.4f, but its weights are not in %s/%s",
                            lowest->step, lowest->loss, out, name);
    return SW_OK;
}

sw_status sw_results_finish(const sw_results *results, sw_model *ema, const sw_standing *standing)
{
    const sw_job *job = results->job;
    bool adapts = job->source.adapter.holds != NULL;
    if (adapts) {
        SW_TRY(save(results, sw_export_adapter, job->model, SW_OUTPUT_ADAPTER));
        SW_TRY(save(results, sw_export_adapter, ema, SW_OUTPUT_ADAPTER_EMA));
    }
    SW_TRY(save(results, sw_export_model, job->model, SW_OUTPUT_MODEL));
    SW_TRY(save(results, sw_export_model, ema, SW_OUTPUT_EMA));
    const sw_standing *lowest = results->settings->keep_best ? standing : NULL;
    sw_status status = leads(results) ? conclude_best(results, SW_OUTPUT_BEST, lowest) : SW_OK;
    if (status == SW_OK && leads(results) && adapts)
        status = conclude_best(results, SW_OUTPUT_ADAPTER_BEST, lowest);
    return sw_comm_agree(job->comm, status);
}
