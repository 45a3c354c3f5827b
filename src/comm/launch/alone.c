/* The membership of a world of one, which has nobody to lose. */
#include "base/memory.h"
#include "comm/membership.h"

typedef struct alone {
    sw_membership base;
    int world_count;
    bool is_finished;
} alone;

static sw_status form(sw_membership *base, const sw_comm_config *config, bool admits,
                      sw_transport **out)
{
    (void)config;
    (void)admits;
    alone *self = (alone *)base;
    *out = NULL;
    if (self->is_finished) return SW_OK;
    base->generation = self->world_count++;
    return sw_transport_shm_create(-1, 0, out);
}

static bool find_loss(sw_membership *base, char *text, size_t capacity)
{
    (void)base;
    if (capacity > 0) text[0] = 0;
    return false;
}

static sw_status finish(sw_membership *base)
{
    ((alone *)base)->is_finished = true;
    return SW_OK;
}

static void destroy(sw_membership *base, const char *failure)
{
    (void)failure;
    sw_free(base);
}

sw_status sw_membership_alone_create(sw_membership **out)
{
    static const sw_membership_ops ops = {
        .form = form, .find_loss = find_loss, .finish = finish, .destroy = destroy};
    alone *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base.ops = &ops;
    *out = &self->base;
    return SW_OK;
}
