#ifndef SW_TRAIN_NOTICE_H
#define SW_TRAIN_NOTICE_H

#include "base/error.h"
#include "base/observer.h"

/* Formats a line for the observer. */
void sw_notice(const sw_observer *observer, const char *format, ...) SW_PRINTF(2, 3);

#endif
