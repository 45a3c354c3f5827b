#include "base/file_fault.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

static _Atomic int64_t operation_count, failing_operation;
static _Atomic sw_file_fault planned_fault;

void sw_file_fail_nth(int64_t nth, sw_file_fault fault)
{
    planned_fault = fault;
    failing_operation = nth > 0 ? operation_count + nth : 0;
}

bool sw_file_fault_fired(void)
{
    return failing_operation > 0 && operation_count >= failing_operation;
}

static bool may_operate(size_t *write_size, bool needs_space)
{
    int64_t operation = ++operation_count, failing = failing_operation;
    if (failing == 0 || operation < failing) return true;
    if (planned_fault == SW_FILE_FAULT_DISK_FULL) {
        errno = ENOSPC;
        return !needs_space;
    }
    if (operation > failing) return true;
    if (planned_fault == SW_FILE_FAULT_DEATH) raise(SIGKILL);
    if (planned_fault == SW_FILE_FAULT_SHORT_WRITE) {
        if (write_size) *write_size -= *write_size / 2;
        return true;
    }
    errno = EIO;
    return false;
}

bool sw_file_may_change(size_t *write_size)
{
    return may_operate(write_size, true);
}

bool sw_file_may_remove(void)
{
    return may_operate(NULL, false);
}
