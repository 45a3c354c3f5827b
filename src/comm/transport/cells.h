/* Streams of bytes between all ranks of a host, with nothing in shared memory for a pair.
 *
 * Note on cells. Each rank has a pool of cells to send in, and an inbox. It fills a cell and pushes
 * it on the receiver's inbox. The receiver takes the whole inbox at once, reads the cells, and
 * pushes each back on its owner's pile of returns. A push is one compare-and-swap, so a rank that
 * is stopped or killed at any instant holds up no other. It does keep the cells that it was sent.
 * So a peer gets only a few, and all but its first come out of a small allowance. A short write
 * joins the last cell, unless the receiver has sealed that to read it. */
#ifndef SW_COMM_CELLS_H
#define SW_COMM_CELLS_H

#include <shardwright/launch.h>

#include "comm/transport/doorbell.h"

#define SW_MOST_CELLS 288

typedef struct sw_cell_sizes {
    size_t cell_bytes;
    int cell_count; /* a rank's */
    int most_a_peer;
    int allowance;
    bool is_read_by_peer; /* or else in the order of arrival */
} sw_cell_sizes;

/* A cell is named by 1 + its index among those of all ranks, and 0 is none. */
typedef struct sw_cell_queue {
    uint32_t first, last;
    uint32_t read_bytes; /* of the first */
} sw_cell_queue;

/* One rank's view. */
typedef struct sw_cells {
    sw_cell_sizes sizes;
    int rank;
    struct sw_mailbox *mailboxes;
    struct sw_cell *cells;
    char *bytes;
    sw_doorbell *doorbells;

    int unused_count, allowance_left;
    uint16_t unused[SW_MOST_CELLS]; /* the last to return goes first, so few are ever touched */
    uint16_t holders[SW_MOST_CELLS];
    struct {
        int held_count;
        uint32_t last_sent; /* until it returns */
        sw_cell_queue arrived;
    } peers[SW_MAX_LOCAL_RANKS];
} sw_cells;

/* The shared memory that they take, a multiple of the page. It must be zeroed at first. */
size_t sw_cells_shared_bytes(sw_cell_sizes sizes, int rank_count);
void sw_cells_init(sw_cells *self, sw_cell_sizes sizes, int rank, int rank_count, void *shared,
                   sw_doorbell *doorbells);

/* Both return how many bytes they moved. The doorbell rings when it is worth trying again. */
size_t sw_cells_write(sw_cells *self, int peer, const char *data, size_t size_bytes);
/* Unless `is_read_by_peer`, it sets `peer`. */
size_t sw_cells_read(sw_cells *self, int *peer, char *data, size_t size_bytes);

#endif
