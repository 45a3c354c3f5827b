#include "comm/transport/mpi_library.h"

#ifdef SW_HAVE_MPI

#include <limits.h>
#include <stdlib.h>

#define TCP_EAGER_BYTES "4200000" /* a stripe, and its header */
#define HOST_SIZE_VARIABLE "SHARDWRIGHT_TEST_HOST_SIZE"

/* MPI can be started only once in a process, so it is ended at exit and not with a communicator.
 * Ending it waits for all ranks, and is left out unless each communicator was closed by all. */
static _Atomic int unclosed_count;

static void finalize_at_exit(void)
{
    int finalized = 1;
    MPI_Finalized(&finalized);
    if (!finalized && unclosed_count == 0) MPI_Finalize();
}

sw_status sw_mpi_check(int code, const char *call)
{
    if (code == MPI_SUCCESS) return SW_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return SW_FAIL(SW_ERR_PEER, "%s failed: %s", call, text);
}

/* Over TCP, Open MPI asks the receiver before it sends more than 64 KiB, and on a busy link the
 * question and its answer wait behind data. The engine sends nothing that lacks room, so it needn't
 * ask. A setting in the environment wins. */
static void send_eagerly_over_tcp(void)
{
    static const char *const limits[] = {"OMPI_MCA_btl_tcp_eager_limit",
                                         "OMPI_MCA_btl_tcp_rndv_eager_limit",
                                         "OMPI_MCA_btl_tcp_max_send_size"};
    size_t count = sizeof limits / sizeof *limits;
    for (size_t i = 0; i < count; i++)
        if (getenv(limits[i])) return;
    for (size_t i = 0; i < count; i++) (void)setenv(limits[i], TCP_EAGER_BYTES, false);
    /* Each buffer is now that large, and by default they come 32 at a time. */
    (void)setenv("OMPI_MCA_btl_tcp_free_list_num", "1", false);
    (void)setenv("OMPI_MCA_btl_tcp_free_list_inc", "1", false);
}

sw_status sw_mpi_start(void)
{
    int started, finalized, level;
    MPI_TRY(MPI_Initialized, &started);
    MPI_TRY(MPI_Finalized, &finalized);
    if (finalized) return SW_FAIL(SW_ERR_STATE, "MPI_Finalize has been called already");
    if (started) {
        MPI_TRY(MPI_Query_thread, &level);
    } else {
        send_eagerly_over_tcp();
        MPI_TRY(MPI_Init_thread, NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        if (atexit(finalize_at_exit) != 0) return SW_FAIL(SW_ERR_SYSTEM, "atexit failed");
    }
    if (level == MPI_THREAD_MULTIPLE) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "a thread of ours serves the other ranks, so MPI must be "
                                       "started by MPI_Init_thread with MPI_THREAD_MULTIPLE");
}

sw_status sw_mpi_open(const MPI_Comm *adopted, MPI_Comm *out)
{
    unclosed_count++;
    MPI_TRY(MPI_Comm_dup, adopted ? *adopted : MPI_COMM_WORLD, out);
    MPI_TRY(MPI_Comm_set_errhandler, *out, MPI_ERRORS_RETURN);
    return SW_OK;
}

void sw_mpi_close(MPI_Comm *comm)
{
    MPI_Comm_free(comm);
    unclosed_count--;
}

sw_status sw_mpi_test_host_size(int *size)
{
    const char *setting = getenv(HOST_SIZE_VARIABLE);
    char *end = NULL;
    long run = setting ? strtol(setting, &end, 10) : 0;
    *size = (int)run;
    if (!setting || (!*end && run >= 1 && run <= INT_MAX)) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, HOST_SIZE_VARIABLE " must be a count of ranks, not \"%s\"",
                   setting);
}

#endif
