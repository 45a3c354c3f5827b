/* One file from the hub to the disk: resumed, verified, and in its place only when whole. */
#ifndef SW_HUB_DOWNLOAD_H
#define SW_HUB_DOWNLOAD_H

#include "hub/http.h"

typedef struct sw_download {
    sw_http *http;
    const sw_observer *observer;
    const char *url, *name; /* the name is for messages */
    const char *etag;       /* SHA-256 or git's SHA-1; any other can't be checked */
    int64_t size;           /* negative if unknown */
    const char *blob_path, *lock_path;
} sw_download;

/* Does nothing if the blob is there, or another process brings it meanwhile. `reply` is the last
 * that came. */
sw_status sw_download_run(const sw_download *job, sw_http_reply *reply);

/* Whether the text is that many lowercase hexadecimal digits. */
bool sw_is_hex(const char *text, size_t digit_count);

#endif
