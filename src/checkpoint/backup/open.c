/* The ranks tell each other of their bundles, and each then comes to the same choice. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/backup/holders.h"

#define SOURCE "the ranks' memory"

/* A bundle's head follows it. */
typedef struct listing {
    char *at; /* in the holder's process */
} listing;

typedef struct offer {
    int holder;
    char *at;
    const sw_bundle *head; /* lasts until the next collective */
} offer;

typedef struct opener {
    sw_comm *comm;
    sw_call call;
    offer *offers;
    size_t offer_count, offer_capacity;
    sw_checkpoint *checkpoint;
    /* Of the bundle that describes the chosen state. */
    int64_t step;
    int describer;
    const char *description_at;
    sw_buffer description;
} opener;

static sw_status list_bundle(sw_buffer *inventory, const sw_bundle *bundle)
{
    SW_TRY(sw_buffer_append(inventory, &(listing){(char *)bundle}, sizeof(listing)));
    return sw_buffer_append(inventory, bundle, sw_bundle_head_bytes(bundle));
}

static sw_status list_bundles(const sw_backup *backup, sw_buffer *inventory)
{
    for (const sw_salvage *salvage = backup->salvages; salvage; salvage = salvage->next)
        SW_TRY(list_bundle(inventory, salvage->bundle));
    for (size_t i = 0; i < backup->kept.bundle_count; i++)
        SW_TRY(list_bundle(inventory, backup->kept.bundles[i]));
    for (size_t i = 0; i < backup->spare.bundle_count; i++)
        SW_TRY(list_bundle(inventory, backup->spare.bundles[i]));
    return SW_OK;
}

static sw_status exchange_inventories(const opener *self, const sw_backup *backup)
{
    sw_buffer inventory = {0};
    sw_status status = sw_agree(self->comm, self->call, list_bundles(backup, &inventory));
    if (status == SW_OK)
        status =
            sw_exchange(self->comm, self->call, (sw_bytes){inventory.data, inventory.size}, true);
    sw_buffer_free(&inventory);
    return status;
}

/* The latest step comes first. Of one state, the lowest rank's files count. */
static int by_preference(const void *left, const void *right)
{
    const offer *a = left, *b = right;
    if (a->head->step != b->head->step) return a->head->step > b->head->step ? -1 : 1;
    if (a->head->digest != b->head->digest) return a->head->digest < b->head->digest ? -1 : 1;
    if (a->head->origin != b->head->origin) return a->head->origin - b->head->origin;
    return (a->head > b->head) - (a->head < b->head);
}

static sw_status list_offers(opener *self)
{
    for (int rank = 0; rank < sw_comm_size(self->comm); rank++) {
        sw_bytes inventory = sw_exchanged(self->comm, rank);
        for (size_t at = 0; at < inventory.size;) {
            const listing *listed = (const void *)((const char *)inventory.data + at);
            const sw_bundle *head = (const void *)(listed + 1);
            SW_TRY(sw_reserve(&self->offers, &self->offer_capacity, self->offer_count + 1,
                              sizeof(offer)));
            self->offers[self->offer_count++] = (offer){rank, listed->at, head};
            at += sizeof *listed + sw_bundle_head_bytes(head);
        }
    }
    if (self->offers) qsort(self->offers, self->offer_count, sizeof(offer), by_preference);
    return SW_OK;
}

static int by_start(const void *left, const void *right)
{
    const sw_held *a = left, *b = right;
    if (a->in_run.start != b->in_run.start) return a->in_run.start < b->in_run.start ? -1 : 1;
    if (a->holder != b->holder) return a->holder - b->holder;
    return ((uintptr_t)a->at > (uintptr_t)b->at) - ((uintptr_t)a->at < (uintptr_t)b->at);
}

/* Of `count` offers of one state. NULL if memory ran out. */
static sw_holders *pool_pieces(const offer *offers, size_t count, const offer *describer)
{
    size_t piece_count = 0;
    for (size_t i = 0; i < count; i++) piece_count += (size_t)offers[i].head->piece_count;
    sw_holders *holders = sw_calloc(1, sizeof *holders + piece_count * sizeof(sw_held));
    if (!holders) return NULL;
    for (const offer *from = offers; from < offers + count; from++) {
        for (int64_t i = 0; i < from->head->piece_count; i++) {
            const sw_bundle_piece *piece = &from->head->pieces[i];
            if (from != describer && piece->in_run.start >= from->head->sharded_bytes) continue;
            holders->list[holders->count++] =
                (sw_held){piece->in_run, from->holder, piece->dtype,
                          piece->elsewhere ? piece->elsewhere : from->at + piece->offset_bytes};
        }
    }
    qsort(holders->list, holders->count, sizeof(sw_held), by_start);
    return holders;
}

static bool covers(const sw_holders *holders, int64_t size_bytes)
{
    int64_t end = 0;
    for (size_t i = 0; i < holders->count && holders->list[i].in_run.start <= end; i++)
        end = sw_max(end, holders->list[i].in_run.end);
    return end >= size_bytes;
}

static sw_status try_state(opener *self, const offer *offers, size_t count)
{
    const offer *describer = offers;
    while (describer < offers + count && describer->head->description_bytes == 0) describer++;
    if (describer == offers + count) return SW_OK;
    const sw_bundle *head = describer->head;
    sw_holders *holders = pool_pieces(offers, count, describer);
    if (!holders) return SW_ERR_MEMORY;
    if (!covers(holders, head->sharded_bytes)) {
        sw_free(holders);
        return SW_OK;
    }
    self->checkpoint->holders = holders;
    holders->checksum = sw_checksum_format(head->digest ^ (uint64_t)head->step);
    self->step = head->step;
    self->describer = describer->holder;
    self->description_at = describer->at + sw_bundle_head_bytes(head);
    return sw_buffer_resize(&self->description, (size_t)head->description_bytes);
}

static bool are_of_one_state(const offer *a, const offer *b)
{
    return a->head->step == b->head->step && a->head->digest == b->head->digest;
}

static sw_status choose(opener *self)
{
    self->checkpoint = sw_calloc(1, sizeof *self->checkpoint);
    if (!self->checkpoint) return SW_ERR_MEMORY;
    SW_TRY(list_offers(self));
    for (size_t first = 0, end = 0; first < self->offer_count && self->step < 0; first = end) {
        while (end < self->offer_count &&
               are_of_one_state(&self->offers[first], &self->offers[end]))
            end++;
        SW_TRY(try_state(self, &self->offers[first], end - first));
    }
    return SW_OK;
}

static sw_status read_files(sw_checkpoint *checkpoint, const char *contents)
{
    sw_manifest *manifest = &checkpoint->manifest;
    json_t *sizes = json_object_get(manifest->json, "files"), *size;
    manifest->files = sw_calloc(json_object_size(sizes), sizeof *manifest->files);
    checkpoint->contents = sw_calloc(json_object_size(sizes), sizeof *checkpoint->contents);
    if (!manifest->files || !checkpoint->contents) return SW_ERR_MEMORY;
    const char *name;
    json_object_foreach (sizes, name, size) {
        size_t size_bytes = (size_t)json_integer_value(size);
        char *own = sw_calloc(size_bytes + 1, 1);
        if (!own) return SW_ERR_MEMORY;
        checkpoint->contents[manifest->file_count] = memcpy(own, contents, size_bytes);
        manifest->files[manifest->file_count++] = (sw_saved_file){name, (int64_t)size_bytes, NULL};
        contents += size_bytes;
    }
    return SW_OK;
}

static sw_status read_description(const opener *self)
{
    sw_checkpoint *checkpoint = self->checkpoint;
    const char *text = self->description.data;
    SW_TRY(sw_path_format(&checkpoint->path, SOURCE));
    SW_TRY(sw_manifest_parse_outline(text, strlen(text), SOURCE, &checkpoint->manifest));
    checkpoint->manifest.checksum = checkpoint->holders->checksum.text;
    return read_files(checkpoint, text + strlen(text) + 1);
}

static sw_status open_latest(opener *self, const sw_backup *backup)
{
    SW_TRY(exchange_inventories(self, backup));
    SW_TRY(sw_agree(self->comm, self->call, choose(self)));
    if (self->step < 0) return SW_OK;
    if (self->describer == sw_comm_rank(self->comm))
        memcpy(self->description.data, self->description_at, self->description.size);
    SW_TRY(sw_comm_broadcast(self->comm, self->description.data, self->description.size,
                             self->describer));
    return sw_agree(self->comm, self->call, read_description(self));
}

sw_status sw_backup_open(sw_backup *backup, sw_comm *comm, int64_t *step, sw_checkpoint **out)
{
    if (out) *out = NULL;
    if (step) *step = -1;
    if (!backup || !comm || !step || !out)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    opener self = {comm, {__func__, 0}, .step = -1};
    sw_status status = open_latest(&self, backup);
    sw_free(self.offers);
    sw_buffer_free(&self.description);
    if (status == SW_OK) sw_backup_go_back_to(backup, self.step);
    if (status != SW_OK || self.step < 0) {
        sw_checkpoint_close(self.checkpoint);
        return status;
    }
    sw_holders *holders = self.checkpoint->holders;
    holders->comm = comm;
    holders->backup = backup;
    holders->change_count = backup->change_count;
    *step = self.step;
    *out = self.checkpoint;
    return SW_OK;
}
