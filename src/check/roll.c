#include "check/roll.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "comm/comm.h"
#include "comm/rank_list.h"

static const sw_call call = {"check", 0};

typedef struct seat {
    char host_name[64];
    int local_rank;
} seat;

/* The communicator's hosts count, whatever their names. It numbers a host's ranks in their order,
 * so a rank belongs to one that has just so many; the name decides where several have. */
static int find_or_add_host(sw_roll *roster, const seat *wanted)
{
    int found = -1;
    for (int host = roster->host_count; wanted->local_rank > 0 && host-- > 0;) {
        if (roster->hosts[host].rank_count != wanted->local_rank) continue;
        if (strcmp(roster->hosts[host].name, wanted->host_name) == 0) return host;
        if (found < 0) found = host;
    }
    if (found >= 0) return found;
    memcpy(roster->hosts[roster->host_count].name, wanted->host_name, sizeof wanted->host_name);
    return roster->host_count++;
}

static void tell_namesakes_apart(sw_roll *roster)
{
    for (sw_machine *host = roster->hosts + roster->host_count; --host > roster->hosts;) {
        const sw_machine *first = roster->hosts;
        while (strcmp(first->name, host->name) != 0) first++;
        size_t length = strlen(host->name);
        if (first != host)
            snprintf(host->name + length, sizeof host->name - length, " (rank %d's)",
                     host->ranks[0]);
    }
}

static void list_ranks(sw_roll *roster)
{
    int *next = roster->by_host;
    for (sw_machine *host = roster->hosts; host < roster->hosts + roster->host_count; host++) {
        host->ranks = next;
        next += host->rank_count;
        host->rank_count = 0;
    }
    for (int rank = 0; rank < roster->rank_count; rank++) {
        sw_machine *host = &roster->hosts[roster->host_of[rank]];
        if (rank == roster->rank) roster->place = host->rank_count;
        host->ranks[host->rank_count++] = rank;
    }
}

sw_status sw_roll_init(sw_roll *roster, sw_comm *comm)
{
    size_t count = (size_t)sw_comm_size(comm);
    *roster = (sw_roll){comm,
                        sw_comm_rank(comm),
                        (int)count,
                        .hosts = sw_calloc(count, sizeof(sw_machine)),
                        .host_of = sw_calloc(count, sizeof(int)),
                        .by_host = sw_calloc(count, sizeof(int))};
    if (!roster->hosts || !roster->host_of || !roster->by_host)
        return sw_comm_abort(comm, SW_ERR_MEMORY);

    seat mine = {.local_rank = sw_comm_local_rank(comm)};
    if (gethostname(mine.host_name, sizeof mine.host_name - 1) != 0) memcpy(mine.host_name, "?", 2);
    SW_TRY(sw_exchange(comm, call, (sw_bytes){&mine, sizeof mine}, false));
    for (int rank = 0; rank < roster->rank_count; rank++) {
        roster->host_of[rank] = find_or_add_host(roster, sw_exchanged(comm, rank).data);
        roster->hosts[roster->host_of[rank]].rank_count++;
    }
    list_ranks(roster);
    tell_namesakes_apart(roster);
    return SW_OK;
}

void sw_roll_free(sw_roll *roster)
{
    sw_free(roster->hosts);
    sw_free(roster->host_of);
    sw_free(roster->by_host);
}

static bool has_failed(void *comm, int rank)
{
    return *(const bool *)sw_exchanged(comm, rank).data;
}

sw_status sw_roll_agree(const sw_roll *roster, sw_status status)
{
    sw_comm *comm = roster->comm;
    bool failed = status != SW_OK;
    SW_TRY(sw_exchange(comm, call, (sw_bytes){&failed, sizeof failed}, false));
    sw_rank_list list = sw_rank_list_of(roster->rank_count, has_failed, comm);
    if (list.count == 0) return SW_OK;
    int first = 0;
    while (!has_failed(comm, first)) first++;

    struct {
        sw_status status;
        char message[SW_ERROR_CAPACITY];
    } failure = {status, ""};
    snprintf(failure.message, sizeof failure.message, "%s", sw_last_error());
    SW_TRY(sw_comm_broadcast(comm, &failure, sizeof failure, first));
    sw_set_error(failure.status, failure.message);
    const char *host = sw_roll_host(roster, first)->name;
    if (list.count == 1) return SW_FAIL_WITHIN(failure.status, "%s on %s", list.text, host);
    return SW_FAIL_WITHIN(failure.status, "%s, such as rank %d on %s", list.text, first, host);
}
