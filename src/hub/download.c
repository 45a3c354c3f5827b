#include "hub/download.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "hub/partial.h"

#define HASH_CHUNK_BYTES (1 << 20)
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64
#define MAX_DAMAGED_COPIES 2

typedef struct receiver {
    const sw_download *job;
    sw_file *file;
} receiver;

bool sw_is_hex(const char *text, size_t digit_count)
{
    return strspn(text, "0123456789abcdef") == digit_count && text[digit_count] == '\0';
}

static sw_status receive(void *context, int64_t offset, const char *bytes, size_t size)
{
    const receiver *into = context;
    const sw_download *job = into->job;
    int64_t held = sw_file_size(into->file);
    if (offset < 0 || offset > held || (job->size >= 0 && (int64_t)size > job->size - offset))
        return SW_FAIL(SW_ERR_SYSTEM, "the server sends bytes that were not asked for");
    if (offset < held) SW_TRY(sw_file_truncate(into->file, offset));
    SW_TRY(sw_file_append(into->file, bytes, size));
    if (job->size > 0)
        sw_observer_progress(job->observer, job->name, sw_file_size(into->file), job->size);
    return SW_OK;
}

static sw_status receive_rest(const sw_download *job, sw_file *file, sw_http_reply *reply)
{
    int64_t furthest = sw_file_size(file);
    for (int failure_count = 0; sw_file_size(file) != job->size;) {
        sw_status status = sw_http_get(job->http, job->url, sw_file_size(file), receive,
                                       &(receiver){job, file}, reply);
        int64_t held = sw_file_size(file);
        if (status == SW_OK && job->size < 0) break;
        if (held == job->size) break;
        if (status == SW_OK) {
            reply->is_passing = true;
            status = SW_FAIL(SW_ERR_SYSTEM, "the server stopped at byte %" PRId64 " of %" PRId64,
                             held, job->size);
        }
        if (reply->code == 416 && held > 0) { /* it can't go on from there */
            SW_TRY(sw_file_truncate(file, 0));
            reply->is_passing = true;
        }
        /* A bad line that keeps making headway gets there in the end. */
        failure_count = held > furthest ? 1 : failure_count + 1;
        furthest = sw_max(furthest, held);
        if (!sw_http_wait_to_retry(job->http, job->name, reply, failure_count)) return status;
    }
    return SW_OK;
}

static sw_status hash_failed(void)
{
    return SW_FAIL(SW_ERR_SYSTEM, "OpenSSL cannot compute the checksum");
}

static sw_status hash_file(const sw_file *file, bool as_git_blob, EVP_MD_CTX *hash, char *chunk)
{
    int64_t size = sw_file_size(file);
    if (!EVP_DigestInit_ex(hash, as_git_blob ? EVP_sha1() : EVP_sha256(), NULL))
        return hash_failed();
    if (as_git_blob) {
        int length = snprintf(chunk, HASH_CHUNK_BYTES, "blob %" PRId64, size);
        if (!EVP_DigestUpdate(hash, chunk, (size_t)length + 1)) return hash_failed();
    }
    for (int64_t at = 0; at < size; at += HASH_CHUNK_BYTES) {
        size_t count = (size_t)sw_min(size - at, HASH_CHUNK_BYTES);
        SW_TRY(sw_file_read_at(file, at, chunk, count));
        if (!EVP_DigestUpdate(hash, chunk, count)) return hash_failed();
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_size;
    if (!EVP_DigestFinal_ex(hash, digest, &digest_size)) return hash_failed();
    for (unsigned i = 0; i < digest_size; i++) snprintf(chunk + 2 * i, 3, "%02x", digest[i]);
    return SW_OK;
}

static bool is_checksum(const char *etag)
{
    return sw_is_hex(etag, SHA1_DIGITS) || sw_is_hex(etag, SHA256_DIGITS);
}

/* Reads the file back, so that bytes left by an earlier process are checked too. */
static sw_status verify(const sw_file *file, const char *etag, bool *is_intact)
{
    bool as_git_blob = sw_is_hex(etag, SHA1_DIGITS);
    *is_intact = true;
    if (!is_checksum(etag)) return SW_OK;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    char *chunk = sw_calloc(HASH_CHUNK_BYTES, 1);
    sw_status status = SW_ERR_MEMORY;
    if (chunk) status = hash ? hash_file(file, as_git_blob, hash, chunk) : hash_failed();
    *is_intact = status == SW_OK && strcmp(chunk, etag) == 0;
    sw_free(chunk);
    EVP_MD_CTX_free(hash);
    return status;
}

static sw_status receive_intact(const sw_download *job, sw_file *file, sw_http_reply *reply)
{
    if (is_checksum(job->etag))
        SW_TRY(sw_partial_catch_up(file, job->blob_path, job->size, job->observer, job->name));
    for (int copy = 1;; copy++) {
        bool is_intact;
        SW_TRY(receive_rest(job, file, reply));
        SW_TRY(verify(file, job->etag, &is_intact));
        if (is_intact) return sw_file_commit(file);
        SW_TRY(sw_file_truncate(file, 0));
        if (copy == MAX_DAMAGED_COPIES)
            return SW_FAIL(SW_ERR_SYSTEM, "it keeps arriving damaged: the checksum is not %s",
                           job->etag);
        sw_observer_noticef(job->observer, "%s has the wrong checksum; downloading it again",
                            job->name);
    }
}

/* Leaves the last error as it is. */
static bool is_done(const sw_download *job)
{
    struct stat info;
    return stat(job->blob_path, &info) == 0 && S_ISREG(info.st_mode) &&
           (job->size < 0 || info.st_size == job->size);
}

static sw_status fetch(const sw_download *job, sw_http_reply *reply)
{
    sw_file *partial;
    SW_TRY(sw_partial_create(job->blob_path, &partial));
    const char *path = sw_file_path(partial);
    sw_status status = receive_intact(job, partial, reply);
    /* Over NFS, replacing a blob that another process brought would pull it from its readers. */
    if (status == SW_OK && !is_done(job)) status = sw_path_rename(path, job->blob_path);
    if (sw_file_size(partial) == 0) (void)sw_path_remove(path);
    sw_file_close(partial);
    /* Whoever finishes first takes the others' files away, which may be why this one failed. */
    if (status != SW_OK && !is_done(job)) return status;
    sw_partial_remove_all(job->blob_path);
    return SW_OK;
}

/* The lock only spares a second download: see partial.h. */
sw_status sw_download_run(const sw_download *job, sw_http_reply *reply)
{
    if (is_done(job)) return SW_OK;
    sw_file *lock;
    SW_TRY(sw_file_wait_for_lock(job->lock_path, job->observer, job->name, &lock));
    sw_status status = is_done(job) ? SW_OK : fetch(job, reply);
    sw_file_close(lock);
    return status;
}
