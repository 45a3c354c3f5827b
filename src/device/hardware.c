#include "device/hardware.h"

#include "base/numbers.h"

sw_hardware sw_hardware_bare(void)
{
    return (sw_hardware){sw_device_cpu(sw_cpu_isa()), NULL};
}

sw_status sw_hardware_share(sw_hardware *self, const sw_comm_config *config, int local_size)
{
    int thread_count = config->thread_count;
    if (thread_count == 0) thread_count = (int)sw_max(1, sw_cpu_usable_cores() / local_size);
    if (self->pool && sw_pool_thread_count(self->pool) == thread_count) return SW_OK;
    sw_pool *pool;
    SW_TRY(sw_pool_create(thread_count, &pool));
    sw_pool_destroy(self->pool);
    self->pool = pool;
    return SW_OK;
}

sw_status sw_hardware_open(sw_hardware *self, const sw_comm_config *config, int local_rank,
                           int local_size)
{
    SW_TRY(sw_hardware_share(self, config, local_size));
    return sw_device_open(config, local_rank, &self->device);
}

void sw_hardware_close(sw_hardware *self)
{
    sw_pool_destroy(self->pool);
    self->device->destroy(self->device);
}
