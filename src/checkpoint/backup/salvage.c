/* What a rank keeps of its own state when its world ends.
 *
 * Optimizers on the host give up their slots, so those aren't copied. Weights are, and their pages
 * stay as they were: slower ranks may still be reading them, and so may a lazy save. */
#include <inttypes.h>

#include "base/host_memory.h"
#include "base/memory.h"
#include "checkpoint/backup/holdings.h"
#include "optim/optimizer.h"

static void take_slots(sw_salvage *self, const sw_state *state)
{
    for (size_t i = 0; i < state->item_count; i++) {
        sw_optimizer *optimizer = state->items[i].optimizer;
        if (!optimizer || optimizer->has_given_slots) continue;
        size_t size_bytes = sw_optimizer_give_slots(optimizer);
        for (size_t slot = 0; slot < SW_COUNT_OF(optimizer->slots); slot++)
            self->slots[self->slot_count++] = (sw_pages){optimizer->slots[slot], size_bytes};
    }
}

static sw_status check_room(int64_t size_bytes)
{
    int64_t available_bytes = sw_host_available_bytes(1);
    if (available_bytes == 0 || size_bytes <= available_bytes) return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "it takes %" PRId64 " bytes, and the host has %" PRId64 " free",
                   size_bytes, available_bytes);
}

static sw_status keep_planned(sw_backup *backup, const sw_bundle_plan *plan, unsigned flags)
{
    size_t size_bytes = (size_t)plan->head->size_bytes;
    SW_TRY(check_room(plan->head->size_bytes));
    sw_salvage *self = sw_calloc(1, sizeof *self);
    sw_pages *slots = sw_calloc(2 * plan->state->item_count, sizeof *slots);
    void *memory = sw_pages_alloc(size_bytes);
    sw_status status = self && slots && memory ? sw_bundle_pack(plan, memory) : SW_ERR_MEMORY;
    if (status != SW_OK) {
        sw_pages_free(memory, size_bytes);
        sw_free(slots);
        sw_free(self);
        return status;
    }
    *self = (sw_salvage){.bundle = memory, .slots = slots, .next = backup->salvages};
    if (flags & SW_BUNDLE_LEAVES_SLOTS) take_slots(self, plan->state);
    backup->salvages = self;
    return SW_OK;
}

static sw_status keep(sw_backup *backup, const sw_state *state, int64_t step, unsigned flags)
{
    sw_entries entries;
    sw_bundle_plan plan = {0};
    sw_status status = sw_entries_list_own(state, &entries);
    if (status == SW_OK) status = sw_bundle_plan_make(&plan, state, &entries, step, flags);
    if (status == SW_OK) status = keep_planned(backup, &plan, flags);
    sw_bundle_plan_free(&plan);
    sw_entries_free(&entries);
    return status;
}

static sw_status salvage(sw_backup *backup, const sw_state *state, int64_t step)
{
    sw_optimizer *last = NULL;
    int optimizer_count = 0;
    for (size_t i = 0; i < state->item_count; i++) {
        sw_optimizer *optimizer = state->items[i].optimizer;
        if (!optimizer) continue;
        if (optimizer->has_given_slots) return SW_OK; /* it has been salvaged */
        /* The loss came between two optimizers' steps, so this is the state of no step. */
        if (last && last->progress.steps_taken != optimizer->progress.steps_taken) return SW_OK;
        last = optimizer;
        optimizer_count++;
    }
    /* A state behind the one that was opened has not been loaded. */
    if (step < backup->opened_step) return SW_OK;
    sw_backup_drop_salvages(backup, (sw_range){step, INT64_MAX});

    unsigned leaves = sw_comm_device(state->comm)->is_host ? SW_BUNDLE_LEAVES_SLOTS : 0;
    if (optimizer_count != 1 || !last->may_be_behind)
        return keep(backup, state, step, SW_BUNDLE_DESCRIBES | leaves);
    /* Only sw_backup_open() can tell which of the two the others have; see the note in step.c. */
    SW_TRY(keep(backup, state, step, SW_BUNDLE_DESCRIBES));
    sw_optimizer_roll_forward(last);
    return keep(backup, state, step + 1, SW_BUNDLE_ONLY_STEPPED | leaves);
}

sw_status sw_backup_salvage(sw_backup *backup, const sw_state *state, int64_t step)
{
    if (!backup || !state || step < 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL, or the step negative", __func__);
    sw_status status = salvage(backup, state, step);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "cannot salvage this rank's state");
}
