/* The membership under Open MPI's fault tolerance. All that it takes from that is that the job
 * outlives a rank, and that messages to a dead one fail. */
#include "comm/membership.h"

#define WHAT_TO_USE                                                                                \
    "to survive a lost rank across hosts, build with Open MPI 5 and start the job with `mpirun "   \
    "--with-ft ulfm`"

#ifndef SW_HAVE_MPI

sw_status sw_membership_mpi_create(const void *mpi_comm, int *size, sw_membership **out)
{
    (void)mpi_comm, (void)size, (void)out;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "this build has no MPI; " WHAT_TO_USE);
}

#else

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "comm/ulfm/agreement.h"
#include "comm/ulfm/world.h"

#define SEGMENT_POLL_S 200e-6
/* A broken connection may be seen before the death that broke it. */
#define NEWS_OF_A_LOSS_LIMIT_S 2.0

typedef struct mpi_membership {
    sw_membership base;
    sw_board board;
    sw_members members;
    const sw_comm_config *config; /* during `form` */
    int undiscarded_generation;
    bool has_seat;
} mpi_membership;

/* The caller may have yet to show the last error, and the board's own say nothing new. */
static bool find_loss(sw_membership *base, char *text, size_t capacity)
{
    mpi_membership *self = (mpi_membership *)base;
    char earlier[SW_ERROR_CAPACITY];
    snprintf(earlier, sizeof earlier, "%s", sw_last_error());
    sw_board_poll(&self->board);
    sw_error_format("%s", earlier);
    return sw_agreement_is_broken(&self->board, &self->members, text, capacity);
}

static bool is_world_broken(mpi_membership *self)
{
    char text[8];
    return find_loss(&self->base, text, sizeof text);
}

static const sw_note *note_of(const mpi_membership *self, int rank)
{
    return self->board.contacts[self->members.places[rank]].note;
}

static int first_on_host_of(const mpi_membership *self, int rank)
{
    int first = 0;
    while (note_of(self, first)->host != note_of(self, rank)->host) first++;
    return first;
}

static sw_transport find_shape(const mpi_membership *self)
{
    sw_transport shape = {.size = self->members.count};
    for (int rank = 0; rank < shape.size; rank++) {
        if (note_of(self, rank) == self->board.own) {
            shape.rank = rank;
            shape.local_rank = shape.local_size;
        }
        shape.local_size += note_of(self, rank)->host == self->board.own->host;
        shape.host_count += first_on_host_of(self, rank) == rank;
    }
    return shape;
}

/* Says that this rank has formed. Gives -1 if it can't get at its host's segment. */
static int share_segment(mpi_membership *self, const sw_transport *shape)
{
    sw_note *own = self->board.own;
    const sw_note *first = note_of(self, first_on_host_of(self, shape->rank));
    int fd = -1;
    own->stage = SW_FORMED;
    own->segment = (sw_segment_address){.fd = -1};
    if (first == own && sw_segment_create(shape->local_size, false, &fd) == SW_OK)
        own->segment = sw_segment_address_of(fd);
    sw_board_publish(&self->board);
    if (first == own) return fd;
    while (!is_world_broken(self)) {
        if (first->stage == SW_FORMED) return sw_segment_reach(first->segment);
        sw_sleep_s(SEGMENT_POLL_S);
    }
    return -1;
}

/* A rank's note comes after all that it sent in earlier worlds. */
static void discard_old_messages(mpi_membership *self)
{
    sw_post *post = &self->board.post;
    for (; self->undiscarded_generation < self->base.generation; self->undiscarded_generation++)
        for (int rank = 0; rank < self->members.count; rank++)
            sw_world_discard(post, self->members.places[rank], self->undiscarded_generation);
}

static bool must_stop_meeting(void *context)
{
    mpi_membership *self = context;
    const sw_comm_config *config = self->config;
    return is_world_broken(self) || (config->interrupted && config->interrupted(config->user));
}

static void pass_warning_on(void *context, const char *message)
{
    const sw_comm_config *config = ((mpi_membership *)context)->config;
    if (config->warn) config->warn(config->user, message);
}

static sw_status make_transport(mpi_membership *self, sw_transport **out)
{
    sw_transport shape = find_shape(self), *far;
    self->base.generation = self->board.own->generation;
    if (!self->has_seat) self->base.seat = shape.local_rank;
    self->has_seat = true;
    discard_old_messages(self);
    SW_TRY(sw_world_create(&self->board.post, self->base.generation, &shape, self->members.places,
                           &far));
    /* Its timeout comes after the board's, which names the silent rank. */
    sw_comm_config watchful = SW_COMM_CONFIG_INIT;
    watchful.timeout_s = 2 * self->config->timeout_s;
    watchful.interrupted = must_stop_meeting;
    watchful.warn = pass_warning_on;
    watchful.user = self;
    return sw_transport_add_shared_memory(far, share_segment(self, &shape), true, &watchful, out);
}

static bool is_due_to_loss(mpi_membership *self, sw_status status)
{
    double end_s = sw_now_s() + (status == SW_ERR_PEER ? NEWS_OF_A_LOSS_LIMIT_S : 0);
    while (!is_world_broken(self)) {
        if (sw_now_s() >= end_s) return false;
        sw_sleep_s(0.01);
    }
    return true;
}

static sw_status form(sw_membership *base, const sw_comm_config *config, bool admits,
                      sw_transport **out)
{
    mpi_membership *self = (mpi_membership *)base;
    self->config = config;
    self->board.timeout_s = config->timeout_s;
    *out = NULL;
    for (bool is_after_loss = !admits;; is_after_loss = true) {
        sw_status status = sw_agreement_reach(&self->board, config, is_after_loss, &self->members);
        base->is_outvoted = self->board.is_outvoted;
        if (status != SW_OK || self->board.own->stage == SW_FINISHED) return status;
        status = make_transport(self, out);
        if (status == SW_OK || !is_due_to_loss(self, status)) return status;
    }
}

static sw_status finish(sw_membership *base)
{
    sw_board *board = &((mpi_membership *)base)->board;
    board->own->stage = SW_FINISHED;
    sw_board_publish(board);
    return SW_OK;
}

/* The communicator stays open, since MPI_Finalize would wait for a rank that is out of reach. */
static void free_membership(mpi_membership *self)
{
    sw_board_close(&self->board);
    sw_free(self->members.places);
    sw_free(self);
}

static void destroy(sw_membership *base, const char *failure)
{
    mpi_membership *self = (mpi_membership *)base;
    sw_note *own = self->board.own;
    char earlier[SW_ERROR_CAPACITY];
    snprintf(earlier, sizeof earlier, "%s", sw_last_error());
    if (failure) snprintf(own->failure, sizeof own->failure, "%s", failure);
    sw_stage stage = failure && own->stage != SW_FINISHED ? SW_FAILED : SW_CLOSED;
    sw_agreement_leave(&self->board, own->stage == SW_LEFT ? SW_LEFT : stage);
    free_membership(self);
    sw_error_format("%s", earlier);
}

static const sw_membership_ops mpi_ops = {
    .form = form,
    .find_loss = find_loss,
    .finish = finish,
    .destroy = destroy,
};

static sw_status check_fault_tolerance(void)
{
#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION >= 5
    int *is_on, is_known;
    MPI_TRY(MPI_Comm_get_attr, MPI_COMM_WORLD, MPI_FT, (void *)&is_on, &is_known);
    if (is_known && *is_on) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "MPI's fault tolerance is off; to survive a lost rank, "
                                       "start the job with `mpirun --with-ft ulfm`");
#else
    return SW_FAIL(SW_ERR_UNSUPPORTED, "this MPI ends the job when a rank dies; " WHAT_TO_USE);
#endif
}

/* Splitting the communicator by hosts would block as making one does. */
static sw_status name_host(sw_board *board)
{
    char name[MPI_MAX_PROCESSOR_NAME + 16] = "";
    int length, run;
    SW_TRY(sw_mpi_test_host_size(&run));
    MPI_TRY(MPI_Get_processor_name, name, &length);
    snprintf(name + length, sizeof name - (size_t)length, " %d", run ? board->post.place / run : 0);
    board->own->host = XXH3_64bits(name, strlen(name));
    return SW_OK;
}

static sw_status set_up(mpi_membership *self, const MPI_Comm *adopted)
{
    sw_post *post = &self->board.post;
    SW_TRY(sw_mpi_open(adopted, &post->comm));
    MPI_TRY(MPI_Comm_rank, post->comm, &post->place);
    MPI_TRY(MPI_Comm_size, post->comm, &post->size);
    self->members = (sw_members){post->size, sw_calloc((size_t)post->size, sizeof(int))};
    if (!self->members.places) return SW_ERR_MEMORY;
    for (int place = 0; place < post->size; place++) self->members.places[place] = place;
    SW_TRY(sw_board_open(&self->board));
    return name_host(&self->board);
}

/* Open MPI raises it when it writes to the connection of a rank that has just died. */
static void outlive_broken_pipes(void)
{
    struct sigaction present;
    if (sigaction(SIGPIPE, NULL, &present) == 0 && present.sa_handler == SIG_DFL)
        (void)signal(SIGPIPE, SIG_IGN);
}

sw_status sw_membership_mpi_create(const void *mpi_comm, int *size, sw_membership **out)
{
    SW_TRY(sw_mpi_start());
    SW_TRY(check_fault_tolerance());
    outlive_broken_pipes();
    mpi_membership *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_membership){.ops = &mpi_ops, .sees_exits = true};
    sw_status status = set_up(self, mpi_comm);
    if (status != SW_OK) {
        free_membership(self);
        return status;
    }
    *size = self->members.count;
    *out = &self->base;
    return SW_OK;
}

#endif
