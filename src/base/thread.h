#ifndef SW_BASE_THREAD_H
#define SW_BASE_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Starts a thread that receives no asynchronous signal, so that handlers run on the caller's. */
sw_status sw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);

#endif
