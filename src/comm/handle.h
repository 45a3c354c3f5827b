/* The sw_comm that a caller holds leads to two things, which its handle owns: the rank's hardware,
 * and the communicator proper. That only borrows the device, where its windows lie. */
#ifndef SW_COMM_HANDLE_H
#define SW_COMM_HANDLE_H

#include <shardwright/comm.h>

#include "device/hardware.h"

const sw_hardware *sw_comm_hardware(const sw_comm *comm);

#endif
