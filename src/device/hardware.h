/* What a rank computes with: its device and its threads. */
#ifndef SW_DEVICE_HARDWARE_H
#define SW_DEVICE_HARDWARE_H

#include "base/pool.h"
#include "device/device.h"

typedef struct sw_hardware {
    const sw_device *device;
    sw_pool *pool;
} sw_hardware;

/* The CPU without a pool, which takes no opening. */
sw_hardware sw_hardware_bare(void);
/* Gives a bare one this rank's share of a host that has `local_size` ranks. It has a device after a
 * failure too, so that the other ranks can be told. */
sw_status sw_hardware_open(sw_hardware *self, const sw_comm_config *config, int local_rank,
                           int local_size);
/* Gives an open one the threads that are its share now. */
sw_status sw_hardware_share(sw_hardware *self, const sw_comm_config *config, int local_size);
void sw_hardware_close(sw_hardware *self);

#endif
