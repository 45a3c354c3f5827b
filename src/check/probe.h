/* A window with each rank's pattern in it, and room to read another's into. */
#ifndef SW_CHECK_PROBE_H
#define SW_CHECK_PROBE_H

#include "comm/comm.h"

typedef struct sw_probe {
    sw_comm *comm;
    size_t size_bytes;
    sw_window window;
    void *landing; /* on the device */
    float *host;
    int pending;
} sw_probe;

/* Close it whatever the outcome. Both are collective. */
sw_status sw_probe_open(sw_probe *probe, sw_comm *comm, size_t size_bytes);
void sw_probe_close(sw_probe *probe);

/* Reads the start of a rank's window, and waits until it is there. */
sw_status sw_probe_read(sw_probe *probe, int rank, size_t size_bytes);

#endif
