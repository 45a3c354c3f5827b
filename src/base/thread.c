#include "base/thread.h"

#include <signal.h>

sw_status sw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int failure = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure) {
        errno = failure;
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return SW_OK;
}
