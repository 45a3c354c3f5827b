#include "train/notice.h"

#include <stdarg.h>
#include <stdio.h>

void sw_notice(const sw_observer *observer, const char *format, ...)
{
    char line[SW_ERROR_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    sw_observer_notice(observer, line);
}
