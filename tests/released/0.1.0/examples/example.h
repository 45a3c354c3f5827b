/* What every example starts with. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <shardwright/shardwright.h>
#include <stdio.h>
#include <stdlib.h>

/* A rank may simply exit: the others get an error that names it. */
static inline void check(sw_status status)
{
    if (status == SW_OK) return;
    fprintf(stderr, "%s\n", sw_last_error());
    exit(1);
}

static inline const char *yes_or_no(bool answer)
{
    return answer ? "yes" : "NO";
}

#endif
