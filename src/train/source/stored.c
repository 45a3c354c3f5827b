#include "train/source/stored.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "train/source/peft_config.h"

#define COMPARED_ELEMS 8192
#define MAX_NAMED 8

static bool is_wrapper(const char *part, size_t length, bool is_peft)
{
    /* torch.compile, DDP, FSDP and activation checkpointing put these in, at any depth. */
    static const char *const wrappers[] = {"_orig_mod.", "module.", "_fsdp_wrapped_module.",
                                           "_checkpoint_wrapped_module."};
    for (size_t i = 0; i < SW_COUNT_OF(wrappers); i++)
        if (length == strlen(wrappers[i]) && memcmp(part, wrappers[i], length) == 0) return true;
    return is_peft && length == strlen(SW_BASE_LAYER) && memcmp(part, SW_BASE_LAYER, length) == 0;
}

static sw_status unwrap(const char *name, bool is_peft, sw_buffer *out)
{
    SW_TRY(sw_buffer_resize(out, 0));
    for (size_t length; *name; name += length) {
        length = strcspn(name, ".");
        length += name[length] == '.';
        if (!is_wrapper(name, length, is_peft)) SW_TRY(sw_buffer_append(out, name, length));
        if (is_peft && strcmp(out->data, SW_PEFT_PREFIX) == 0) SW_TRY(sw_buffer_resize(out, 0));
    }
    return SW_OK;
}

static sw_status add_place(sw_stored *stored, size_t index, bool is_peft, sw_buffer *bare)
{
    const sw_stored_tensor *tensor = sw_safetensors_at(stored->files, index);
    if (!is_peft && strstr(tensor->name, ".lora_"))
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s has a PEFT adapter among its weights (%s); give the folder that the "
                       "PEFT model's save_pretrained() writes, or " SW_MERGE_ADVICE,
                       sw_safetensors_path(stored->files, tensor), tensor->name);
    SW_TRY(unwrap(tensor->name, is_peft, bare));
    if (json_object_get(stored->places, bare->data) && strcmp(bare->data, tensor->name) != 0)
        return SW_OK;
    if (json_object_set_new(stored->places, bare->data, json_integer((json_int_t)index)) != 0)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    return SW_OK;
}

static sw_status open_files(const char *path, const sw_buffer *headers, bool is_peft,
                            sw_stored *stored)
{
    *stored = (sw_stored){.places = json_object()};
    sw_buffer bare = {0};
    sw_status status = sw_safetensors_open_knowing(path, headers, &stored->files);
    for (size_t i = 0; status == SW_OK && i < sw_safetensors_count(stored->files); i++)
        status = add_place(stored, i, is_peft, &bare);
    sw_buffer_free(&bare);
    return status;
}

sw_status sw_stored_open(const char *folder, const sw_buffer *headers, sw_stored *stored)
{
    return open_files(folder, headers, false, stored);
}

sw_status sw_stored_open_adapter(const char *path, sw_stored *stored)
{
    return open_files(path, &(sw_buffer){0}, true, stored);
}

void sw_stored_close(sw_stored *stored)
{
    sw_safetensors_close(stored->files);
    json_decref(stored->places);
}

/* Or -1. */
static int64_t index_of(const sw_stored *stored, const char *name)
{
    const json_t *place = name ? json_object_get(stored->places, name) : NULL;
    return place ? json_integer_value(place) : -1;
}

static int64_t index_of_best(const sw_stored *stored, const sw_spellings *spellings)
{
    int64_t index = -1;
    for (int i = 0; i < spellings->count && index < 0; i++)
        index = index_of(stored, spellings->names[i]);
    return index;
}

static const sw_stored_tensor *tensor_at(const sw_stored *stored, int64_t index)
{
    return index < 0 ? NULL : sw_safetensors_at(stored->files, (size_t)index);
}

const sw_stored_tensor *sw_stored_find(const sw_stored *stored, const sw_spellings *spellings)
{
    return tensor_at(stored, index_of_best(stored, spellings));
}

static sw_status compare(const sw_safetensors *files, const sw_stored_tensor *a,
                         const sw_stored_tensor *b, bool *are_equal)
{
    float a_values[COMPARED_ELEMS], b_values[COMPARED_ELEMS];
    *are_equal = a->elem_count == b->elem_count;
    for (int64_t at = 0; *are_equal && at < a->elem_count; at += COMPARED_ELEMS) {
        int64_t count = sw_min(a->elem_count - at, COMPARED_ELEMS);
        SW_TRY(sw_safetensors_read_f32(files, a, at, count, a_values));
        SW_TRY(sw_safetensors_read_f32(files, b, at, count, b_values));
        for (int64_t i = 0; i < count; i++) *are_equal &= a_values[i] == b_values[i];
    }
    return SW_OK;
}

sw_status sw_stored_find_untied(const sw_stored *stored, const sw_arch *arch, const char **name,
                                const char **param_name)
{
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(arch)); param++) {
        sw_spellings spellings;
        sw_arch_param_spellings(arch, param, &spellings);
        const sw_stored_tensor *own = sw_stored_find(stored, &spellings);
        const sw_stored_tensor *tied = tensor_at(stored, index_of(stored, spellings.tied_name));
        bool are_equal = true;
        if (tied && tied != own) SW_TRY(compare(stored->files, own, tied, &are_equal));
        if (are_equal) continue;
        *name = tied->name;
        *param_name = own->name;
        break;
    }
    return SW_OK;
}

static void mark(const sw_stored *stored, const sw_spellings *spellings, bool *is_used)
{
    int64_t best = index_of_best(stored, spellings), tied = index_of(stored, spellings->tied_name);
    if (best >= 0) is_used[best] = true;
    if (tied >= 0) is_used[tied] = true;
}

void sw_names_add(sw_names *names, const char *name)
{
    size_t length = strlen(names->text);
    if (++names->count <= MAX_NAMED + 1)
        snprintf(names->text + length, sizeof names->text - length, "%s%s", length ? ", " : "",
                 names->count > MAX_NAMED ? "..." : name);
}

sw_status sw_stored_find_unused(const sw_stored *stored, const sw_arch *arch, bool carries,
                                sw_names *unused)
{
    size_t count = sw_safetensors_count(stored->files);
    bool *is_used = sw_calloc(count, sizeof *is_used);
    if (!is_used) return SW_ERR_MEMORY;
    sw_spellings spellings;
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(arch)); param++) {
        sw_arch_param_spellings(arch, param, &spellings);
        mark(stored, &spellings, is_used);
    }
    for (int i = 0; carries && sw_arch_carried_spellings(arch, i, &spellings); i++)
        mark(stored, &spellings, is_used);

    /* Numbered ones come last, so that a dropped block can't crowd out a dropped head. */
    for (int numbered = 0; numbered < 2; numbered++)
        for (size_t i = 0; i < count; i++) {
            const char *name = sw_safetensors_at(stored->files, i)->name;
            if (is_used[i] || sw_arch_is_buffer(name)) continue;
            if ((strpbrk(name, "0123456789") != NULL) == numbered) sw_names_add(unused, name);
        }
    sw_free(is_used);
    return SW_OK;
}
