/* For tests that watch a job from outside: the test program plays a named role as each rank, and
 * prints "warning: " and "error: " lines as a user's program would. */
#ifndef SW_TESTS_ENGINE_ROLES_H
#define SW_TESTS_ENGINE_ROLES_H

#include "support/toy.h"

/* A rank with a model under fsdp and an optimizer. */
typedef struct player {
    sw_comm *comm;
    int rank;
    toy_spec toy;
    sw_model *model;
    sw_optimizer *optimizer;
    void (*on_warning)(void); /* optional */
    bool is_interrupted;
} player;

typedef struct role {
    const char *name;
    sw_status (*play)(player *self);
    double timeout_s; /* 0 for the default */
} role;
/* clang-format off */
#define ROLE(function, timeout_s) {#function, function, timeout_s}
/* clang-format on */

/* Ends the process if it was started as a launcher, or as a rank with: --role NAME WORLD */
void roles_play_if_asked(int argc, char **argv, const role *roles, size_t count);

/* One micro-batch and a step. Failures are returned, not asserted. */
sw_status player_step(player *self);

#endif
