/* An agreement among the ranks of a bare transport, for before and after its communicator. It goes
 * up and down a tree as transfers, which leaves the control streams to the communicator. */
#ifndef SW_COMM_MEETING_H
#define SW_COMM_MEETING_H

#include "comm/transport/transport.h"

#define SW_MEETING_VALUES 4

/* Blocks, and replaces each value with the least that any rank has. Of `config` it heeds the
 * timeout, `warn` and `interrupted`. After a failure the transport can only be destroyed. */
sw_status sw_transport_meet(sw_transport *transport, const sw_comm_config *config,
                            int values[SW_MEETING_VALUES]);

#endif
