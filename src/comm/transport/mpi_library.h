/* Starting and ending MPI, and its errors. */
#ifndef SW_COMM_MPI_LIBRARY_H
#define SW_COMM_MPI_LIBRARY_H

#include "base/error.h"

#ifdef SW_HAVE_MPI

#include <mpi.h>

/* Any of MPI's errors becomes SW_ERR_PEER. */
sw_status sw_mpi_check(int code, const char *call);
#define MPI_TRY(function, ...) SW_TRY(sw_mpi_check(function(__VA_ARGS__), #function))

/* Does nothing if MPI runs already. */
sw_status sw_mpi_start(void);

/* A duplicate of `adopted`, or of the world, whose errors return. While one is open, the process
 * exits without MPI_Finalize, which would wait for all ranks. */
sw_status sw_mpi_open(const MPI_Comm *adopted, MPI_Comm *out);
void sw_mpi_close(MPI_Comm *comm);

/* Tests split a machine into hosts of so many ranks. Otherwise it is 0. */
sw_status sw_mpi_test_host_size(int *size);

#endif
#endif
