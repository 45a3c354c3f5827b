/* The host transport, over pipes between the ranks that the launcher started. */
#ifndef SW_TESTS_SUPPORT_PIPES_H
#define SW_TESTS_SUPPORT_PIPES_H

#include <shardwright/comm.h>

sw_status pipes_join(const sw_comm_config *config, sw_comm **out);

#endif
