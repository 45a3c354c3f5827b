/* The environment variables that huggingface_hub follows. */
#ifndef SW_HUB_SETTINGS_H
#define SW_HUB_SETTINGS_H

#include "base/file.h"

typedef struct sw_hub_settings {
    sw_path endpoint; /* with no slash at its end */
    sw_path cache;
    sw_path authorization;           /* the whole header, or empty where there is no token */
    const char *ca_file, *ca_folder; /* or NULL */
    const char *offline_variable;    /* the one that forbids requests, or NULL */
    long head_timeout_s, stall_timeout_s;
} sw_hub_settings;

sw_status sw_hub_settings_read(sw_hub_settings *settings);

#endif
