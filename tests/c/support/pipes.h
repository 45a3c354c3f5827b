/* The host transport, over pipes between the ranks that the launcher started. */
#ifndef SW_TESTS_SUPPORT_PIPES_H
#define SW_TESTS_SUPPORT_PIPES_H

#include <shardwright/embed.h>

/* Fills in every field. A process can use only the pipes of its latest call. */
sw_host_transport pipes_connect(void);

/* With `send` and `receive`, and no shared memory. */
sw_status pipes_join(const sw_comm_config *config, sw_comm **out);

/* With `send_on`, `receive_on`, and shared memory for each run of SHARDWRIGHT_TEST_HOST_SIZE. */
sw_status pipes_join_by_channels(const sw_comm_config *config, sw_comm **out);

#endif
