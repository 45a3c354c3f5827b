/* What rank 0 has read, for all. */
#include "comm/comm.h"

sw_status sw_pass_on(sw_comm *comm, sw_call call, sw_status status, sw_buffer *bytes)
{
    SW_TRY(sw_agree(comm, call, status));
    size_t size = bytes->size;
    SW_TRY(sw_comm_broadcast(comm, &size, sizeof size, 0));
    SW_TRY(sw_agree(comm, call, sw_buffer_resize(bytes, size)));
    return sw_comm_broadcast(comm, bytes->data, size, 0);
}
