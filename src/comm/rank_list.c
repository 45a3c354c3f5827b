#include "comm/rank_list.h"

#include <stdio.h>
#include <string.h>

#define LONGEST_RUNS 100

sw_rank_list sw_rank_list_of(int size, bool (*includes)(void *context, int rank), void *context)
{
    sw_rank_list list = {0};
    char runs[LONGEST_RUNS + 32] = "";
    bool cut = false;
    for (int first = 0; first < size; first++) {
        if (!includes(context, first)) continue;
        int last = first;
        while (last + 1 < size && includes(context, last + 1)) last++;
        size_t used = strlen(runs);
        cut = used > LONGEST_RUNS;
        if (!cut)
            snprintf(runs + used, sizeof runs - used, last > first ? "%s%d-%d" : "%s%d",
                     used ? ", " : "", first, last);
        list.count += last - first + 1;
        first = last;
    }
    snprintf(list.text, sizeof list.text, "rank%s %s%s", list.count == 1 ? "" : "s", runs,
             cut ? " and more" : "");
    return list;
}
