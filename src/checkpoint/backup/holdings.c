#include "checkpoint/backup/holdings.h"

#include "base/memory.h"

sw_status sw_backup_create(sw_backup **out)
{
    if (!out) return SW_FAIL(SW_ERR_ARGUMENT, "%s: out is NULL", __func__);
    *out = sw_calloc(1, sizeof **out);
    return *out ? SW_OK : SW_ERR_MEMORY;
}

void sw_backup_destroy(sw_backup *backup)
{
    sw_backup_clear(backup);
    sw_free(backup);
}

void sw_copy_free(sw_copy *copy)
{
    sw_copy_arena_free(&copy->arena);
    sw_free(copy->bundles);
    *copy = (sw_copy){0};
}

static void free_salvage(sw_salvage *self)
{
    for (size_t i = 0; i < self->slot_count; i++)
        sw_pages_free(self->slots[i].memory, self->slots[i].size_bytes);
    sw_pages_free(self->bundle, (size_t)self->bundle->size_bytes);
    sw_free(self->slots);
    sw_free(self);
}

void sw_backup_drop_salvages(sw_backup *backup, sw_range kept)
{
    for (sw_salvage **link = &backup->salvages; *link;) {
        sw_salvage *salvage = *link;
        if (salvage->bundle->step >= kept.start && salvage->bundle->step < kept.end) {
            link = &salvage->next;
            continue;
        }
        *link = salvage->next;
        free_salvage(salvage);
        backup->change_count++;
    }
}

static void forget_if_later(sw_backup *backup, sw_copy *copy, int64_t step)
{
    if (copy->bundle_count == 0 || copy->bundles[0]->step <= step) return;
    copy->bundle_count = 0;
    backup->change_count++;
}

void sw_backup_go_back_to(sw_backup *backup, int64_t step)
{
    sw_backup_drop_salvages(backup, (sw_range){0, step + 1});
    forget_if_later(backup, &backup->spare, step);
    forget_if_later(backup, &backup->kept, step);
    if (backup->kept.bundle_count == 0) {
        sw_copy empty = backup->kept;
        backup->kept = backup->spare;
        backup->spare = empty;
    }
    backup->opened_step = sw_max(step, 0);
}

void sw_backup_clear(sw_backup *backup)
{
    if (!backup) return;
    sw_backup_go_back_to(backup, -1);
    sw_copy_free(&backup->kept);
    sw_copy_free(&backup->spare);
}
