/* Status codes and element types. */
#ifndef SHARDWRIGHT_TYPES_H
#define SHARDWRIGHT_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define SW_API extern "C" __attribute__((visibility("default")))
#else
#define SW_API __attribute__((visibility("default")))
#endif

typedef enum sw_status {
    SW_OK = 0,
    SW_ERR_ARGUMENT = 1,
    SW_ERR_MEMORY = 2,
    SW_ERR_MISMATCH = 3,     /* ranks disagree, or wait for each other in different calls */
    SW_ERR_PEER = 4,         /* another rank died or failed */
    SW_ERR_TIMEOUT = 5,      /* another rank was slow or out of reach for too long */
    SW_ERR_STATE = 6,        /* the call is not allowed at this point */
    SW_ERR_INPUT = 7,        /* a file is missing, malformed or past a limit */
    SW_ERR_SYSTEM = 8,       /* the operating system or a library refused */
    SW_ERR_UNSUPPORTED = 9,  /* not in this build, or not implemented */
    SW_ERR_INTERRUPTED = 10, /* the caller's `interrupted` callback ended a wait */
    SW_ERR_NUMERIC = 11      /* a value that must be finite is not */
} sw_status;

typedef enum sw_dtype {
    SW_F32 = 0,
    SW_BF16 = 1,
    SW_F16 = 2
} sw_dtype;

/** Says why this thread's last failed call failed. The library owns the text, which lasts until
 *  the thread's next failure. Not collective. */
SW_API const char *sw_last_error(void);

/** Sets the text of sw_last_error() to a copy of `message` and returns `status`, for callbacks and
 *  for sw_comm_agree(). Not collective. */
SW_API sw_status sw_set_error(sw_status status, const char *message);

/** The release, such as "0.1.0", as a static string. Not collective. */
SW_API const char *sw_version(void);

/** Bytes in one element. Not collective. */
SW_API size_t sw_dtype_size(sw_dtype dtype);

/** "fp32", "bf16" or "fp16", as a static string. Not collective. */
SW_API const char *sw_dtype_name(sw_dtype dtype);

#endif
