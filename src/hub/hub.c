/* Which files make a model, and where they lie in the cache. Under models--ORG--NAME:
 *
 *     blobs/ETAG                the contents
 *     snapshots/COMMIT/FILE     a link to a blob
 *     .no_exist/COMMIT/FILE     empty: that commit has no such file
 *     refs/REVISION             the commit */
#include "hub/hub.h"

#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "hub/download.h"
#include "safetensors/safetensors.h"

#define COMMIT_DIGITS 40
#define MAX_NAME_BYTES 96
#define MAX_REVISION_BYTES 200
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define CONFIG_FILE "config.json"

typedef struct model {
    const sw_hub_options *options;
    sw_hub_settings settings;
    sw_http *http; /* NULL while only the cache is asked */
    char repo[2 * MAX_NAME_BYTES + 2];
    const char *revision;
    char commit[COMMIT_DIGITS + 1];
    sw_path root, snapshot;
} model;

/* How many parts of [text, end) slashes divide, or 0 if one isn't a name of at most `limit`. */
static int count_parts(const char *text, const char *end, size_t limit)
{
    for (int count = 1;; count++) {
        size_t size = strspn(text, NAME_CHARACTERS);
        if (size == 0 || size > limit || text[0] == '.' || text[0] == '-') return 0;
        text += size;
        if (text == end) return count;
        if (*text++ != '/') return 0;
    }
}

bool sw_hub_is_name(const char *text)
{
    const char *at = text + strcspn(text, "@"), *end = at + strlen(at);
    int part_count = count_parts(text, at, MAX_NAME_BYTES);
    if (part_count < 1 || part_count > 2) return false;
    return at == end || (end - at <= MAX_REVISION_BYTES && count_parts(at + 1, end, SIZE_MAX) > 0);
}

static sw_status replace_slashes(const char *text, const char *replacement, sw_path *out)
{
    size_t used = 0;
    for (; *text && used + strlen(replacement) < sizeof out->text; text++) {
        if (*text == '/')
            used = (size_t)(stpcpy(out->text + used, replacement) - out->text);
        else
            out->text[used++] = *text;
    }
    out->text[used] = '\0';
    return *text ? SW_FAIL(SW_ERR_INPUT, "the name is too long") : SW_OK;
}

static sw_status create_parent(const char *path)
{
    sw_path parent;
    SW_TRY(sw_path_parent(path, &parent));
    return sw_dir_create(parent.text);
}

static sw_status set_commit(model *wanted, const char *commit)
{
    if (!sw_is_hex(commit, COMMIT_DIGITS))
        return SW_FAIL(SW_ERR_SYSTEM, "%s names no commit, so it is no model hub",
                       wanted->settings.endpoint.text);
    memcpy(wanted->commit, commit, sizeof wanted->commit);
    return sw_path_format(&wanted->snapshot, "%s/snapshots/%s", wanted->root.text, commit);
}

/* Turns a failed request into what the user can do about it. */
static sw_status explain(const model *wanted, const char *file, const sw_http_reply *reply,
                         sw_status status)
{
    const char *hub = wanted->settings.endpoint.text, *code = reply->error_code;
    bool has_token = wanted->settings.authorization.text[0] != '\0';
    if (strcmp(code, "GatedRepo") == 0)
        return SW_FAIL(
            SW_ERR_INPUT, "the model is gated: ask for access at %s/%s, and %s", hub, wanted->repo,
            has_token ? "check that your token may read it" : "set HF_TOKEN to an access token");
    if (strcmp(code, "RevisionNotFound") == 0)
        return SW_FAIL(SW_ERR_INPUT, "the model has no revision %s", wanted->revision);
    if (strcmp(code, "EntryNotFound") == 0)
        return SW_FAIL(SW_ERR_INPUT, "the model has no %s", file);
    if (reply->code == 401 || reply->code == 403 || reply->code == 404)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has no such model, or it is private (%s: %s); check the name, and %s",
                       hub, file, sw_last_error(),
                       has_token ? "that your token is valid" : "for a private one set HF_TOKEN");
    return SW_FAIL_WITHIN(status, "cannot get %s from %s", file, hub);
}

static sw_status file_url(const model *wanted, const char *revision, const char *file, sw_path *out)
{
    sw_path escaped;
    SW_TRY(replace_slashes(revision, "%2F", &escaped));
    return sw_path_format(out, "%s/%s/resolve/%s/%s", wanted->settings.endpoint.text, wanted->repo,
                          escaped.text, file);
}

static sw_status describe(const model *wanted, const char *url, const char *file, bool may_retry,
                          sw_http_reply *reply)
{
    for (int failure_count = 1;; failure_count++) {
        sw_status status = sw_http_head(wanted->http, url, reply);
        if (status == SW_OK || !may_retry ||
            !sw_http_wait_to_retry(wanted->http, file, reply, failure_count))
            return status;
    }
}

static bool is_safe_name(const char *name)
{
    return count_parts(name, name + strlen(name), SW_HTTP_FIELD_CAPACITY) == 1;
}

static sw_status download(const model *wanted, const char *url, const char *file,
                          const sw_http_reply *about)
{
    if (!is_safe_name(about->etag))
        return SW_FAIL(SW_ERR_SYSTEM, "the hub gives %s no usable ETag", file);
    sw_path blob, lock, link, target;
    SW_TRY(sw_path_format(&blob, "%s/blobs/%s", wanted->root.text, about->etag));
    SW_TRY(sw_path_format(&lock, "%s/.locks/%s/%s.lock", wanted->settings.cache.text,
                          sw_path_name(wanted->root.text), about->etag));
    SW_TRY(sw_path_format(&link, "%s/%s", wanted->snapshot.text, file));
    SW_TRY(
        sw_path_format(&target, "%s../../blobs/%s", strchr(file, '/') ? "../" : "", about->etag));
    SW_TRY(create_parent(blob.text));
    SW_TRY(create_parent(lock.text));

    sw_download job = {
        wanted->http, &wanted->options->observer, url, file, about->etag, about->size, blob.text,
        lock.text};
    sw_http_reply reply = {0};
    sw_status status = sw_download_run(&job, &reply);
    if (status != SW_OK) return explain(wanted, file, &reply, status);
    SW_TRY(create_parent(link.text));
    return sw_path_link(target.text, link.text);
}

/* Brings a file, at most one folder deep, into the snapshot if the model has it. With no `http`,
 * only looks. */
static sw_status fetch(const model *wanted, const char *file, bool *found)
{
    sw_path absent, url;
    SW_TRY(sw_path_format(&absent, "%s/.no_exist/%s/%s", wanted->root.text, wanted->commit, file));
    *found = sw_dir_has(wanted->snapshot.text, file);
    if (*found || !wanted->http || sw_path_exists(absent.text)) return SW_OK;

    sw_http_reply reply;
    SW_TRY(file_url(wanted, wanted->commit, file, &url));
    sw_status status = describe(wanted, url.text, file, true, &reply);
    *found = status == SW_OK;
    if (*found) return download(wanted, url.text, file, &reply);
    if (reply.code != 404) return explain(wanted, file, &reply, status);
    /* The mark only saves a request, so a cache that can't be written goes without. */
    if (strcmp(reply.error_code, "EntryNotFound") == 0 && create_parent(absent.text) == SW_OK)
        sw_file_replace(absent.text, "", 0);
    return SW_OK;
}

static sw_status require(const model *wanted, const char *file)
{
    bool found;
    SW_TRY(fetch(wanted, file, &found));
    if (found) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "the %s has no %s", wanted->http ? "model" : "cache", file);
}

static sw_status fetch_tokenizer(const model *wanted)
{
    static const char *const settings[] = {"tokenizer_config.json", "special_tokens_map.json",
                                           "chat_template.jinja"};
    static const char *const older[] = {"vocab.txt", "vocab.json", "merges.txt",
                                        "added_tokens.json"};
    bool is_complete, found;
    SW_TRY(fetch(wanted, "tokenizer.json", &is_complete));
    for (size_t i = 0; i < SW_COUNT_OF(settings); i++) SW_TRY(fetch(wanted, settings[i], &found));
    for (size_t i = 0; i < SW_COUNT_OF(older) && !is_complete; i++)
        SW_TRY(fetch(wanted, older[i], &found));
    return SW_OK;
}

static sw_status fetch_inside(const model *wanted, const char *folder, const char *file,
                              bool *found)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", folder, file));
    return fetch(wanted, path.text, found);
}

static sw_status fetch_module(void *wanted, const char *folder)
{
    bool found = false;
    if (is_safe_name(folder)) SW_TRY(fetch_inside(wanted, folder, CONFIG_FILE, &found));
    if (!found) return SW_OK;
    SW_TRY(fetch_inside(wanted, folder, SW_SAFETENSORS_FILE, &found));
    return found ? SW_OK : fetch_inside(wanted, folder, "pytorch_model.bin", &found);
}

static sw_status fetch_companions(const model *wanted)
{
    bool found;
    for (const char *const *file = sw_companion_files; *file; file++)
        SW_TRY(fetch(wanted, *file, &found));
    return sw_companions_visit_modules(wanted->snapshot.text, fetch_module, (void *)wanted);
}

static sw_status fetch_shards(const model *wanted, const json_t *index)
{
    const char *tensor;
    json_t *file;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, file) {
        if (!json_is_string(file) || !is_safe_name(json_string_value(file)))
            return SW_FAIL(SW_ERR_INPUT, "%s: %s must name a file in the same folder",
                           SW_SAFETENSORS_INDEX_FILE, tensor);
        SW_TRY(require(wanted, json_string_value(file)));
    }
    return SW_OK;
}

static sw_status fetch_weights(const model *wanted)
{
    bool found;
    SW_TRY(fetch(wanted, SW_SAFETENSORS_FILE, &found));
    if (found) return SW_OK;
    SW_TRY(fetch(wanted, SW_SAFETENSORS_INDEX_FILE, &found));
    if (!found && !wanted->http) return SW_FAIL(SW_ERR_INPUT, "the cache has no weights");
    if (!found)
        return SW_FAIL(SW_ERR_INPUT, "the model has no safetensors weights; load it with "
                                     "transformers, and save_pretrained() writes them to a folder");
    sw_path path;
    json_t *index;
    SW_TRY(sw_path_format(&path, "%s/%s", wanted->snapshot.text, SW_SAFETENSORS_INDEX_FILE));
    SW_TRY(sw_json_read(path.text, &index));
    sw_status status = fetch_shards(wanted, index);
    json_decref(index);
    return status;
}

static sw_status fetch_adapter(const model *wanted)
{
    bool found;
    SW_TRY(fetch(wanted, SW_ADAPTER_HEAD_FILE, &found));
    return require(wanted, SW_ADAPTER_WEIGHTS_FILE);
}

static sw_status check(const model *wanted)
{
    const sw_hub_options *options = wanted->options;
    if (!options->check) return SW_OK;
    sw_status status =
        options->check(options->check_context, wanted->snapshot.text, &(sw_observer){0});
    return status == SW_ERR_INPUT ? SW_ERR_UNSUPPORTED : status;
}

/* `is_new` says that the snapshot was not whole before. */
static sw_status fetch_all(const model *wanted, bool is_new)
{
    bool is_adapter, has_config;
    SW_TRY(fetch(wanted, SW_ADAPTER_CONFIG_FILE, &is_adapter));
    SW_TRY(is_adapter ? fetch(wanted, CONFIG_FILE, &has_config) : require(wanted, CONFIG_FILE));
    SW_TRY(fetch_tokenizer(wanted));
    bool skips_weights = wanted->options->skip_weights;
    if (is_new && (is_adapter || !skips_weights)) SW_TRY(check(wanted));
    SW_TRY(fetch_companions(wanted));
    if (is_adapter) return fetch_adapter(wanted);
    return skips_weights ? SW_OK : fetch_weights(wanted);
}

static sw_status ref_path(const model *wanted, sw_path *out)
{
    return sw_path_format(out, "%s/refs/%s", wanted->root.text, wanted->revision);
}

static sw_status find_in_cache(model *wanted)
{
    if (sw_is_hex(wanted->revision, COMMIT_DIGITS)) {
        SW_TRY(set_commit(wanted, wanted->revision));
        return fetch_all(wanted, false);
    }
    sw_path ref;
    sw_buffer text = {0};
    SW_TRY(ref_path(wanted, &ref));
    sw_status status = sw_file_read_all(ref.text, SW_PATH_CAPACITY, &text);
    if (status == SW_OK) {
        text.data[strcspn(text.data, "\r\n")] = '\0';
        status = set_commit(wanted, text.data);
    }
    sw_buffer_free(&text);
    if (status == SW_ERR_MEMORY) return status;
    if (status != SW_OK) return SW_FAIL(SW_ERR_INPUT, "the model is not in the cache");
    return fetch_all(wanted, false);
}

static sw_status ask_for_commit(const model *wanted, bool may_retry, sw_http_reply *reply)
{
    sw_path url;
    SW_TRY(file_url(wanted, wanted->revision, CONFIG_FILE, &url));
    sw_status status = describe(wanted, url.text, CONFIG_FILE, may_retry, reply);
    if (status == SW_OK || strcmp(reply->error_code, "EntryNotFound") != 0) return status;
    SW_TRY(file_url(wanted, wanted->revision, SW_ADAPTER_CONFIG_FILE, &url));
    return describe(wanted, url.text, SW_ADAPTER_CONFIG_FILE, may_retry, reply);
}

static sw_status ask_hub(model *wanted, bool is_cached)
{
    sw_path ref;
    sw_http_reply reply = {0};
    sw_status status = ask_for_commit(wanted, !is_cached, &reply);
    if (status != SW_OK) return explain(wanted, CONFIG_FILE, &reply, status);
    bool has_moved = strcmp(wanted->commit, reply.commit) != 0;
    SW_TRY(set_commit(wanted, reply.commit));
    SW_TRY(fetch_all(wanted, has_moved || !is_cached));
    /* Last, so that a download that breaks off leaves the older snapshot in use. */
    if (!has_moved || sw_is_hex(wanted->revision, COMMIT_DIGITS)) return SW_OK;
    SW_TRY(ref_path(wanted, &ref));
    SW_TRY(create_parent(ref.text));
    return sw_file_replace(ref.text, wanted->commit, COMMIT_DIGITS);
}

static sw_status resolve(model *wanted, const char *name)
{
    size_t repo_size = strcspn(name, "@");
    snprintf(wanted->repo, sizeof wanted->repo, "%.*s", (int)repo_size, name);
    wanted->revision = name[repo_size] ? name + repo_size + 1 : "main";
    sw_path flat;
    SW_TRY(sw_hub_settings_read(&wanted->settings));
    const sw_hub_settings *settings = &wanted->settings;
    SW_TRY(replace_slashes(wanted->repo, "--", &flat));
    SW_TRY(sw_path_format(&wanted->root, "%s/models--%s", settings->cache.text, flat.text));

    sw_status cached = find_in_cache(wanted);
    bool may_be_old = settings->offline_variable || wanted->options->prefers_cache;
    if (cached == SW_ERR_MEMORY || (cached == SW_OK && may_be_old)) return cached;
    if (settings->offline_variable)
        return SW_FAIL(cached, "%s (%s), and %s keeps the hub offline", sw_last_error(),
                       settings->cache.text, settings->offline_variable);

    sw_path cached_snapshot = wanted->snapshot;
    SW_TRY(sw_http_create(settings, &wanted->options->observer, &wanted->http));
    sw_status status = ask_hub(wanted, cached == SW_OK);
    if (status == SW_OK || cached != SW_OK) return status;
    sw_observer_noticef(&wanted->options->observer, "using the cached %s: %s", name,
                        sw_last_error());
    wanted->snapshot = cached_snapshot;
    return SW_OK;
}

sw_status sw_hub_resolve(const char *name, const sw_hub_options *options, char **folder)
{
    *folder = NULL;
    if (!sw_hub_is_name(name))
        return SW_FAIL(SW_ERR_INPUT, "%s is not a hub name of the form [ORG/]NAME[@REVISION]",
                       name);
    model wanted = {.options = options};
    sw_status status = resolve(&wanted, name);
    sw_http_destroy(wanted.http);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", name);
    *folder = sw_strdup(wanted.snapshot.text);
    return *folder ? SW_OK : SW_ERR_MEMORY;
}
