/* Every rank reads every other's pattern. */
#include <stdio.h>

#include "base/numbers.h"
#include "check/pattern.h"
#include "check/probe.h"
#include "check/trials.h"

#define ELEMS_FROM_ALL (1 << 20)
#define FEWEST_ELEMS (1 << 13) /* from one rank: enough to travel as weights do */

static sw_status read_from(sw_probe *probe, int rank)
{
    const sw_device *device = sw_comm_device(probe->comm);
    SW_TRY(sw_probe_read(probe, rank, probe->size_bytes));
    SW_TRY(device->download(device, probe->host, probe->landing, probe->size_bytes));
    return sw_pattern_check(probe->host, rank, (int64_t)(probe->size_bytes / sizeof(float)));
}

/* Each starts after itself, so that they don't all read from one at once. */
static sw_status read_from_all(const sw_roll *roster, sw_probe *probe)
{
    for (int shift = 1; shift < roster->rank_count; shift++) {
        int rank = (roster->rank + shift) % roster->rank_count;
        sw_status status = read_from(probe, rank);
        if (status != SW_OK)
            return SW_FAIL_WITHIN(status, "reading from rank %d on %s", rank,
                                  sw_roll_host(roster, rank)->name);
    }
    return SW_OK;
}

sw_status sw_try_direct_reads(sw_trial *trial)
{
    const sw_roll *roster = trial->roster;
    int64_t count = sw_max(ELEMS_FROM_ALL / roster->rank_count, FEWEST_ELEMS);
    sw_probe probe;
    sw_status status = sw_probe_open(&probe, roster->comm, (size_t)count * sizeof(float));
    if (status == SW_OK) status = sw_roll_agree(roster, read_from_all(roster, &probe));
    sw_probe_close(&probe);
    snprintf(trial->details, sizeof trial->details, "each rank from every other");
    return status;
}
