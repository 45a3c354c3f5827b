#include "train/job/agreement.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "comm/comm.h"
#include "safetensors/safetensors.h"
#include "train/saving/recipe.h"

#define CHUNK_BYTES ((int64_t)4 << 20)
#define CANONICAL (JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY)

static const sw_call comparing = {"comparing the ranks", 0};

static sw_status check_same(sw_comm *comm, const char *what, const char *value)
{
    sw_status status = sw_check_same(comm, comparing, what, value);
    return status == SW_ERR_MISMATCH ? SW_ERR_INPUT : status;
}

static sw_status check_same_digest(sw_comm *comm, const char *what, const uint64_t *digest)
{
    char text[24] = "none";
    if (digest) snprintf(text, sizeof text, "%016" PRIx64, *digest);
    return check_same(comm, what, text);
}

/* A key that `a` has, and for which `b` has another value or none. NULL if there is none. */
static const char *differing_key(json_t *a, const json_t *b)
{
    const char *key;
    json_t *value;
    json_object_foreach (a, key, value)
        if (!json_equal(value, json_object_get(b, key))) return key;
    return NULL;
}

static sw_status parse_exchanged(const sw_comm *comm, int rank, json_t **out)
{
    sw_bytes text = sw_exchanged(comm, rank);
    return sw_json_parse(text.data, text.size, "another rank's settings", out);
}

/* As short as tells it from other values. */
static sw_status describe(const json_t *value, sw_buffer *out)
{
    if (!value) return sw_buffer_append_text(out, "absent");
    if (json_is_string(value)) return sw_buffer_append_text(out, json_string_value(value));
    SW_TRY(sw_json_dump(value, CANONICAL | JSON_REAL_PRECISION(15), out));
    if (out->size <= 200 &&
        (!json_is_real(value) || strtod(out->data, NULL) == json_real_value(value)))
        return SW_OK;
    out->size = 0;
    SW_TRY(sw_json_dump(value, CANONICAL, out));
    if (out->size <= 200) return SW_OK;
    char digest[40];
    snprintf(digest, sizeof digest, "of checksum %016" PRIx64, XXH3_64bits(out->data, out->size));
    out->size = 0;
    return sw_buffer_append_text(out, digest);
}

/* All ranks have the same two texts, so all come to the same key. */
static sw_status name_difference(sw_comm *comm, const char *prefix, const json_t *mine, int rank)
{
    json_t *first = NULL, *other = NULL;
    sw_buffer value = {0};
    char what[160] = "";
    sw_status status = parse_exchanged(comm, 0, &first);
    if (status == SW_OK) status = parse_exchanged(comm, rank, &other);
    const char *key = differing_key(first, other);
    if (!key) key = differing_key(other, first);
    if (status == SW_OK && key) {
        snprintf(what, sizeof what, "%s%s", prefix, key);
        status = describe(json_object_get(mine, key), &value);
    }
    status = sw_comm_agree(comm, status);
    if (status == SW_OK && key) status = check_same(comm, what, value.data);
    if (status == SW_OK && key)
        status = SW_FAIL(SW_ERR_INPUT, "%s: %s differs between rank 0 and rank %d", comparing.name,
                         what, rank);
    sw_buffer_free(&value);
    json_decref(first);
    json_decref(other);
    return status;
}

/* The lowest rank whose part of the last exchange is not rank 0's, or 0. */
static int first_deviant(const sw_comm *comm)
{
    sw_bytes first = sw_exchanged(comm, 0);
    for (int rank = 1; rank < sw_comm_size(comm); rank++) {
        sw_bytes theirs = sw_exchanged(comm, rank);
        if (theirs.size != first.size || memcmp(theirs.data, first.data, first.size) != 0)
            return rank;
    }
    return 0;
}

static sw_status compare_texts(sw_comm *comm, const char *prefix, const json_t *object,
                               const sw_buffer *text)
{
    uint64_t digest = XXH3_64bits(text->data, text->size);
    SW_TRY(sw_exchange(comm, comparing, (sw_bytes){&digest, sizeof digest}, false));
    int deviant = first_deviant(comm), rank = sw_comm_rank(comm);
    if (deviant == 0) return SW_OK;
    size_t size = rank == 0 || rank == deviant ? text->size : 0;
    SW_TRY(sw_exchange(comm, comparing, (sw_bytes){text->data, size}, true));
    return name_difference(comm, prefix, object, deviant);
}

sw_status sw_check_same_members(sw_comm *comm, const char *prefix, const json_t *object)
{
    sw_buffer text = {0};
    sw_status status = sw_comm_agree(comm, sw_json_dump(object, CANONICAL, &text));
    if (status == SW_OK) status = compare_texts(comm, prefix, object, &text);
    sw_buffer_free(&text);
    return status;
}

static sw_status check_same_config(sw_comm *comm, const json_t *config)
{
    const char *key;
    void *next;
    json_t *value, *copy = json_copy((json_t *)config);
    json_object_foreach_safe(copy, next, key, value) if (sw_config_key_is_provenance(key))
        json_object_del(copy, key);
    sw_status status = sw_check_same_members(comm, "config.json's ", copy);
    json_decref(copy);
    return status;
}

static sw_status check_same_adapter(sw_comm *comm, const sw_source_adapter *adapter)
{
    json_t *config = adapter->config.json ? json_incref(adapter->config.json) : json_object();
    sw_status status = sw_check_same_members(comm, "adapter_config.json's ", config);
    json_decref(config);
    return status;
}

sw_status sw_check_same_source(sw_comm *comm, const sw_source *source)
{
    const sw_tokenizer *tokenizer = source->tokenizer;
    SW_TRY(check_same_digest(comm,
                             source->folder.text[0]
                                 ? "the checksum of the tokenizer"
                                 : "the checksum of the vocabulary learned from --data",
                             tokenizer ? &sw_tokenizer_get_info(tokenizer)->digest : NULL));
    SW_TRY(check_same_config(comm, sw_arch_config(source->arch)));
    SW_TRY(check_same_adapter(comm, &source->adapter));
    char end_id[16];
    snprintf(end_id, sizeof end_id, "%" PRId32, source->end_id);
    return check_same(comm, "the end token", end_id);
}

sw_status sw_check_same_data(sw_comm *comm, const char *flag, const sw_feed *feed)
{
    char what[64];
    snprintf(what, sizeof what, "the checksum of %s", flag);
    return check_same_digest(comm, what, feed ? &sw_feed_info(feed)->digest : NULL);
}

/* Note on weights. The ranks that see one copy of the files divide its chunks among them, so each
 * copy is read once. */
typedef struct weights_share {
    uint64_t copy;   /* 0 where there are no weights */
    uint64_t digest; /* the sum over this rank's chunks */
} weights_share;

static sw_status identify_copy(const sw_safetensors *files, uint64_t *copy)
{
    const char *last = "";
    for (size_t i = 0; i < sw_safetensors_count(files); i++) {
        const char *path = sw_safetensors_path(files, sw_safetensors_at(files, i));
        if (strcmp(path, last) == 0) continue;
        sw_file_identity identity;
        SW_TRY(sw_path_identify(path, &identity));
        *copy = XXH3_64bits_withSeed(&identity, sizeof identity, *copy) | 1;
        last = path;
    }
    return SW_OK;
}

static const weights_share *share_of(const sw_comm *comm, int rank)
{
    return sw_exchanged(comm, rank).data;
}

static sw_status digest_share(const sw_comm *comm, const sw_safetensors *files, char *chunk,
                              weights_share *mine)
{
    int64_t reader_count = 0, place = 0, number = 0;
    for (int rank = 0; rank < sw_comm_size(comm); rank++) {
        if (rank == sw_comm_rank(comm)) place = reader_count;
        reader_count += share_of(comm, rank)->copy == mine->copy;
    }
    for (size_t i = 0; i < sw_safetensors_count(files); i++) {
        const sw_stored_tensor *tensor = sw_safetensors_at(files, i);
        uint64_t seed = XXH3_64bits(tensor->name, strlen(tensor->name)) ^
                        XXH3_64bits(tensor->dtype, strlen(tensor->dtype));
        for (int64_t at = 0; at < tensor->size_bytes; at += CHUNK_BYTES) {
            if (number++ % sw_max(reader_count, 1) != place) continue;
            int64_t size = sw_min(CHUNK_BYTES, tensor->size_bytes - at);
            SW_TRY(sw_safetensors_read_bytes(files, tensor, at, size, chunk));
            mine->digest += XXH3_64bits_withSeed(chunk, (size_t)size, seed + (uint64_t)at);
        }
    }
    return SW_OK;
}

static sw_status compare_weights(sw_comm *comm, const sw_safetensors *files, const char *what)
{
    weights_share mine = {0};
    SW_TRY(sw_comm_agree(comm, files ? identify_copy(files, &mine.copy) : SW_OK));
    SW_TRY(sw_exchange(comm, comparing, (sw_bytes){&mine, sizeof mine}, false));
    if (first_deviant(comm) == 0) return SW_OK;

    char *chunk = sw_calloc(CHUNK_BYTES, 1);
    sw_status status = chunk ? SW_OK : SW_ERR_MEMORY;
    if (status == SW_OK && files) status = digest_share(comm, files, chunk, &mine);
    sw_free(chunk);
    SW_TRY(sw_comm_agree(comm, status));

    uint64_t digest = 0;
    SW_TRY(sw_exchange(comm, comparing, (sw_bytes){&mine, sizeof mine}, false));
    for (int rank = 0; rank < sw_comm_size(comm); rank++)
        if (share_of(comm, rank)->copy == mine.copy) digest += share_of(comm, rank)->digest;
    return check_same_digest(comm, what, files ? &digest : NULL);
}

sw_status sw_check_same_weights(sw_comm *comm, const sw_source *source)
{
    if (sw_comm_size(comm) == 1) return SW_OK;
    const char *folder = source->folder.text;
    sw_safetensors *files = NULL;
    sw_status status = folder[0] && sw_safetensors_in_folder(folder)
                           ? sw_safetensors_open_knowing(folder, &source->headers, &files)
                           : SW_OK;
    status = sw_comm_agree(comm, status);
    if (status == SW_OK)
        status = compare_weights(comm, files, "the checksum of the model's weights");
    sw_safetensors_close(files);
    if (status != SW_OK || !source->adapter.weights.files) return status;
    return compare_weights(comm, source->adapter.weights.files, "the checksum of the adapter");
}
