/* The seam through which every change to the file system passes, so that tests can break it. */
#ifndef SW_BASE_FILE_FAULT_H
#define SW_BASE_FILE_FAULT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum sw_file_fault {
    SW_FILE_FAULT_ERROR,       /* that one operation fails with EIO */
    SW_FILE_FAULT_SHORT_WRITE, /* a write takes half of its bytes, which is no error */
    SW_FILE_FAULT_DISK_FULL,   /* from then on all but removals fail with ENOSPC */
    SW_FILE_FAULT_DEATH        /* SIGKILL, before the operation */
} sw_file_fault;

/* For tests: breaks this process's nth operation from now (0 for none), and says whether it came.
 */
void sw_file_fail_nth(int64_t nth, sw_file_fault fault);
bool sw_file_fault_fired(void);

/* Asked before each system call that changes something. False means that it fails, and errno is
 * set. A write passes its size, which may be lowered; others pass NULL. */
bool sw_file_may_change(size_t *write_size);
bool sw_file_may_remove(void);

#endif
