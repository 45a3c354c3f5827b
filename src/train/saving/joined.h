/* The whole model of a LoRA run's checkpoint: its adapter, joined with the base that it records.
 * Nothing here is collective. */
#ifndef SW_TRAIN_SAVING_JOINED_H
#define SW_TRAIN_SAVING_JOINED_H

#include "train/saving/base_record.h"

/* Start from {0}, and release it with sw_joined_close() whatever the outcome. */
typedef struct sw_joined {
    const sw_checkpoint *checkpoint;
    const char *part;
    sw_arch *arch;
    bool *holds;    /* by parameter: the checkpoint has it */
    sw_path folder; /* of the base */
    sw_stored base;
} sw_joined;

/* Finds the base where `record` says, or at `model` unless that is NULL, and checks all of it. */
sw_status sw_joined_open(sw_joined *joined, sw_checkpoint *checkpoint, const char *part,
                         const sw_base_record *record, const char *model,
                         const sw_observer *observer);
/* A range of a parameter's bytes in fp32. */
sw_status sw_joined_read(const sw_joined *joined, int param, int64_t first_byte, int64_t size_bytes,
                         void *to);
void sw_joined_close(sw_joined *joined);

#endif
