#include "cli/streams.h"

#include <fcntl.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/file.h"
#include "train/reports/format.h"

sw_status cli_streams_reserve(void)
{
    /* open() gives the lowest free number, and the wrong direction makes each use fail. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 &&
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot open /dev/null");
    return SW_OK;
}

void cli_print(const char *format, ...)
{
    char text[SW_PATH_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sw_put_printable(text, "", stdout);
}

sw_status cli_flush(void)
{
    static int first_cause;
    if (fflush(stdout) != 0 && !first_cause) first_cause = errno;
    if (!ferror(stdout)) return SW_OK;
    errno = first_cause;
    return first_cause ? SW_FAIL_ERRNO(SW_ERR_SYSTEM, "can't write to standard output")
                       : SW_FAIL(SW_ERR_SYSTEM, "can't write to standard output");
}
