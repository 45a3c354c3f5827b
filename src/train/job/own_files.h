/* Tells what runs write from the data around it, as under `--data . --out run`. */
#ifndef SW_TRAIN_JOB_OWN_FILES_H
#define SW_TRAIN_JOB_OWN_FILES_H

#include <stdbool.h>
#include <sys/stat.h>

/* An sw_data_source's `is_output`, whose context is the sw_settings. */
bool sw_is_run_output(const void *context, const char *path, const struct stat *info);

#endif
