/* What the trainer needs of backups, beyond the public calls. */
#ifndef SW_CHECKPOINT_BACKUP_H
#define SW_CHECKPOINT_BACKUP_H

#include <stdint.h>

/* The host memory that sw_backup_copy() takes for each rank, on hosts that are alike. `state_bytes`
 * is the whole state, in the types that it is stored in, divided by the ranks. */
int64_t sw_backup_copy_bytes(int64_t state_bytes, int host_count);

#endif
