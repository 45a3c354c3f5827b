#include "hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

#define MAX_REDIRECTS 20
#define MAX_TRIES 7
#define MAX_TRIES_UNANSWERED 3 /* a hub that has never answered is likely out of reach for good */
#define FIRST_PAUSE_S 0.25
#define MAX_PAUSE_S 600.0

struct sw_http {
    const sw_hub_settings *settings;
    const sw_observer *observer;
    CURL *curl; /* one for all requests, which keeps the connection */
    struct curl_slist *anonymous_headers, *hub_headers;
    bool has_answered;
    char error[CURL_ERROR_SIZE];
};

typedef struct transfer {
    sw_http_reply *reply;
    bool has_linked_etag, has_linked_size;
    sw_http_sink sink; /* NULL for HEAD */
    void *context;
    int64_t received_bytes;
    sw_status sink_status;
} transfer;

static bool is_redirect(long code)
{
    return code >= 300 && code < 400;
}

/* Copies the value if the line is that header. What a terminal would act on is left out. */
static bool read_field(const char *line, size_t size, const char *name, char *out)
{
    size_t at = strlen(name), used = 0;
    if (size <= at || strncasecmp(line, name, at) != 0 || line[at] != ':') return false;
    for (at++; at < size && used + 1 < SW_HTTP_FIELD_CAPACITY; at++)
        if (line[at] <= '~' && line[at] >= (used > 0 ? ' ' : '!')) out[used++] = line[at];
    while (used > 0 && out[used - 1] == ' ') used--;
    out[used] = '\0';
    return true;
}

static int64_t read_count(const char *text)
{
    return text && isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : -1;
}

static void set_etag(sw_http_reply *reply, const char *value)
{
    if (strncmp(value, "W/", 2) == 0) value += 2;
    value += strspn(value, "\"");
    snprintf(reply->etag, sizeof reply->etag, "%.*s", (int)strcspn(value, "\""), value);
}

static size_t take_header(char *line, size_t item_size, size_t count, void *context)
{
    transfer *run = context;
    sw_http_reply *reply = run->reply;
    size_t size = item_size * count;
    char value[SW_HTTP_FIELD_CAPACITY];
    if (size > 5 && memcmp(line, "HTTP/", 5) == 0) { /* a proxy's reply may have come first */
        const char *space = memchr(line, ' ', size);
        *reply =
            (sw_http_reply){.code = space ? read_count(space + 1) : 0, .wait_s = -1, .size = -1};
        run->has_linked_etag = run->has_linked_size = false;
    } else if (read_field(line, size, "X-Linked-Etag", value)) {
        set_etag(reply, value);
        run->has_linked_etag = true;
    } else if (read_field(line, size, "ETag", value) && !run->has_linked_etag) {
        set_etag(reply, value);
    } else if (read_field(line, size, "X-Linked-Size", value)) {
        reply->size = read_count(value);
        run->has_linked_size = true;
    } else if (read_field(line, size, "Content-Length", value)) {
        if (!run->has_linked_size && reply->code == 200) reply->size = read_count(value);
    } else if (read_field(line, size, "Content-Range", value) && reply->code == 206) {
        reply->offset = read_count(strpbrk(value, "0123456789"));
    } else if (read_field(line, size, "Retry-After", value)) {
        reply->wait_s = fmax(reply->wait_s, (double)read_count(value));
    } else if (read_field(line, size, "RateLimit", value) && reply->code == 429) {
        const char *reset = strstr(value, "t=");
        if (reset) reply->wait_s = fmax(reply->wait_s, (double)read_count(reset + 2));
    }
    read_field(line, size, "X-Repo-Commit", reply->commit);
    read_field(line, size, "X-Error-Code", reply->error_code);
    read_field(line, size, "X-Error-Message", reply->error_message);
    return size;
}

static size_t take_body(char *bytes, size_t item_size, size_t count, void *context)
{
    transfer *run = context;
    size_t size = item_size * count;
    if (!run->sink || (run->reply->code != 200 && run->reply->code != 206)) return size;
    run->sink_status =
        run->sink(run->context, run->reply->offset + run->received_bytes, bytes, size);
    run->received_bytes += (int64_t)size;
    return run->sink_status == SW_OK ? size : 0;
}

static bool have_same_part(CURLU *a, CURLU *b, CURLUPart part)
{
    char *left = NULL, *right = NULL;
    bool same = curl_url_get(a, part, &left, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                curl_url_get(b, part, &right, CURLU_DEFAULT_PORT) == CURLUE_OK &&
                strcasecmp(left, right) == 0;
    curl_free(left);
    curl_free(right);
    return same;
}

static bool is_at_hub(const sw_http *http, const char *url)
{
    CURLU *hub = curl_url(), *other = curl_url();
    bool same = hub && other &&
                curl_url_set(hub, CURLUPART_URL, http->settings->endpoint.text, 0) == CURLUE_OK &&
                curl_url_set(other, CURLUPART_URL, url, 0) == CURLUE_OK &&
                have_same_part(hub, other, CURLUPART_SCHEME) &&
                have_same_part(hub, other, CURLUPART_HOST) &&
                have_same_part(hub, other, CURLUPART_PORT);
    curl_url_cleanup(hub);
    curl_url_cleanup(other);
    return same;
}

static sw_status judge(sw_http *http, CURLcode result, sw_http_reply *reply)
{
    long code = reply->code;
    if (result != CURLE_OK) {
        bool distrusted =
            result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
        reply->code = 0;
        reply->is_passing = !distrusted && result != CURLE_URL_MALFORMAT;
        return SW_FAIL(SW_ERR_SYSTEM, "%s%s",
                       *http->error ? http->error : curl_easy_strerror(result),
                       distrusted ? " (SSL_CERT_FILE names the certificates to trust)" : "");
    }
    http->has_answered = true;
    if (code < 400) return SW_OK;
    reply->is_passing = code == 408 || code == 429 || code == 500 || (code >= 502 && code <= 504);
    return SW_FAIL(SW_ERR_SYSTEM, "HTTP status %ld%s%s", code, *reply->error_message ? ": " : "",
                   reply->error_message);
}

static sw_status perform(sw_http *http, const char *url, transfer *run)
{
    CURL *curl = http->curl;
    long timeout_s = run->sink ? http->settings->stall_timeout_s : http->settings->head_timeout_s;
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!run->sink);
    if (run->sink) curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_s);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_s);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, run);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, run);
    *run->reply = (sw_http_reply){.wait_s = -1};
    for (int hop = 0; hop <= MAX_REDIRECTS; hop++) {
        if (strncasecmp(url, "https://", 8) != 0 && strncasecmp(url, "http://", 7) != 0)
            return SW_FAIL(SW_ERR_SYSTEM, "the hub redirects to something other than HTTP");
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                         is_at_hub(http, url) ? http->hub_headers : http->anonymous_headers);
        if (curl_easy_setopt(curl, CURLOPT_URL, url) != CURLE_OK)
            return SW_FAIL(SW_ERR_MEMORY, "out of memory for a request");
        CURLcode result = curl_easy_perform(curl);
        SW_TRY(run->sink_status);
        SW_TRY(judge(http, result, run->reply));
        if (!is_redirect(run->reply->code)) return SW_OK;
        char *next = NULL;
        curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
        if (!next) return SW_FAIL(SW_ERR_SYSTEM, "the hub's redirect has no Location");
        /* The hub describes a large file as it redirects to its store, whose own ETag is no hash.
         */
        if (!run->sink && *run->reply->commit && !is_at_hub(http, next)) return SW_OK;
        url = next; /* the handle's own, until the next request starts */
    }
    return SW_FAIL(SW_ERR_SYSTEM, "more than %d redirects", MAX_REDIRECTS);
}

sw_status sw_http_head(sw_http *http, const char *url, sw_http_reply *reply)
{
    curl_easy_setopt(http->curl, CURLOPT_RANGE, NULL);
    return perform(http, url, &(transfer){.reply = reply});
}

sw_status sw_http_get(sw_http *http, const char *url, int64_t offset, sw_http_sink sink,
                      void *context, sw_http_reply *reply)
{
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", offset);
    curl_easy_setopt(http->curl, CURLOPT_RANGE, offset > 0 ? range : NULL);
    return perform(http, url, &(transfer){.reply = reply, .sink = sink, .context = context});
}

bool sw_http_wait_to_retry(const sw_http *http, const char *name, const sw_http_reply *reply,
                           int failure_count)
{
    double pause_s = reply->wait_s >= 0 ? reply->wait_s : ldexp(FIRST_PAUSE_S, failure_count - 1);
    if (!reply->is_passing || pause_s > MAX_PAUSE_S ||
        failure_count >= (http->has_answered ? MAX_TRIES : MAX_TRIES_UNANSWERED))
        return false;
    sw_observer_noticef(http->observer, "%s: %s; trying again in %g s", name, sw_last_error(),
                        pause_s);
    sw_sleep_s(pause_s);
    return true;
}

static bool add_header(struct curl_slist **list, const char *header)
{
    struct curl_slist *longer = curl_slist_append(*list, header);
    if (longer) *list = longer;
    return longer != NULL;
}

static bool configure(sw_http *http)
{
    const sw_hub_settings *settings = http->settings;
    const char *as_stored = "Accept-Encoding: identity", *token = settings->authorization.text;
    char agent[64];
    snprintf(agent, sizeof agent, "shardwright/%s", sw_version());
    CURL *curl = http->curl = curl_easy_init();
    if (!curl) return false;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, agent);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->error);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    if (settings->ca_file) curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder) curl_easy_setopt(curl, CURLOPT_CAPATH, settings->ca_folder);
    return add_header(&http->anonymous_headers, as_stored) &&
           add_header(&http->hub_headers, as_stored) &&
           (!*token || add_header(&http->hub_headers, token));
}

sw_status sw_http_create(const sw_hub_settings *settings, const sw_observer *observer,
                         sw_http **out)
{
    *out = NULL;
    sw_http *http = sw_calloc(1, sizeof *http);
    if (!http) return SW_ERR_MEMORY;
    *http = (sw_http){.settings = settings, .observer = observer};
    if (!configure(http)) {
        sw_http_destroy(http);
        return SW_FAIL(SW_ERR_SYSTEM, "cannot set up libcurl");
    }
    *out = http;
    return SW_OK;
}

void sw_http_destroy(sw_http *http)
{
    if (!http) return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->anonymous_headers);
    curl_slist_free_all(http->hub_headers);
    sw_free(http);
}
