#ifndef SW_COMM_RANK_LIST_H
#define SW_COMM_RANK_LIST_H

#include <stdbool.h>

typedef struct sw_rank_list {
    int count;
    char text[160]; /* "rank 3", or "ranks 0-2, 5" */
} sw_rank_list;

/* The ranks below `size` for which `includes` holds. */
sw_rank_list sw_rank_list_of(int size, bool (*includes)(void *context, int rank), void *context);

#endif
