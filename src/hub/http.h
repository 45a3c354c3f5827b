/* Single requests to the hub, and the pauses between tries. */
#ifndef SW_HUB_HTTP_H
#define SW_HUB_HTTP_H

#include "base/observer.h"
#include "hub/settings.h"

#define SW_HTTP_FIELD_CAPACITY 200

typedef struct sw_http sw_http;

typedef struct sw_http_reply {
    long code;       /* 0 if none came */
    bool is_passing; /* the request failed, and the same one may work later */
    double wait_s;   /* how long the server asks us to wait; negative if it doesn't say */
    int64_t size;    /* of the whole file; negative if unknown */
    int64_t offset;  /* in the file, of the body's first byte */
    char commit[SW_HTTP_FIELD_CAPACITY];
    char etag[SW_HTTP_FIELD_CAPACITY]; /* without quotes */
    char error_code[SW_HTTP_FIELD_CAPACITY], error_message[SW_HTTP_FIELD_CAPACITY];
} sw_http_reply;

/* Takes bytes of the file, in order. */
typedef sw_status (*sw_http_sink)(void *context, int64_t offset, const char *bytes, size_t size);

/* Borrows both. Release `*out` with sw_http_destroy(), which accepts NULL. */
sw_status sw_http_create(const sw_hub_settings *settings, const sw_observer *observer,
                         sw_http **out);
void sw_http_destroy(sw_http *http);

/* Both follow redirects, and show the token to the endpoint's own origin alone. A code of 400 or
 * more is a failure, SW_ERR_SYSTEM like one of the network, and `reply` tells which. */
sw_status sw_http_head(sw_http *http, const char *url, sw_http_reply *reply);
/* Asks for the bytes from `offset` on. The server may start from 0 all the same. */
sw_status sw_http_get(sw_http *http, const char *url, int64_t offset, sw_http_sink sink,
                      void *context, sw_http_reply *reply);

/* After the nth failure in a row: says why and pauses if another try is worthwhile. */
bool sw_http_wait_to_retry(const sw_http *http, const char *name, const sw_http_reply *reply,
                           int failure_count);

#endif
