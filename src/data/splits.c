#include "data/splits.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/numbers.h"

static const char *const split_names[SW_SPLIT_COUNT] = {"unnamed", "train", "validation", "test"};

/* The words by which the datasets library tells them. */
static sw_split split_of_word(const char *word, size_t size)
{
    static const char *const words[SW_SPLIT_COUNT][5] = {
        [SW_SPLIT_TRAIN] = {"train", "training"},
        [SW_SPLIT_VALIDATION] = {"validation", "valid", "val", "dev"},
        [SW_SPLIT_TEST] = {"test", "testing", "eval", "evaluation"}};
    for (int split = 0; split < SW_SPLIT_COUNT; split++)
        for (const char *const *known = words[split]; *known; known++)
            if (strlen(*known) == size && strncasecmp(word, *known, size) == 0)
                return (sw_split)split;
    return SW_SPLIT_NONE;
}

sw_split sw_split_by_name(const char *path)
{
    sw_split found = SW_SPLIT_NONE;
    for (size_t size; *path; path += size + (path[size] != '\0')) {
        for (size = 0; isalpha((unsigned char)path[size]);) size++;
        sw_split split = split_of_word(path, size);
        if (split) found = split;
    }
    return found;
}

/* The first file of each split, or NULL. */
typedef struct examples {
    const char *of[SW_SPLIT_COUNT];
} examples;

static examples find_examples(const sw_file_list *list, size_t first)
{
    examples found = {0};
    for (size_t i = list->count; i-- > first;) found.of[list->files[i].split] = list->files[i].path;
    return found;
}

static const char *held_out_example(const examples *found)
{
    return found->of[found->of[SW_SPLIT_TEST] ? SW_SPLIT_TEST : SW_SPLIT_VALIDATION];
}

static bool are_in_one_folder(const sw_file_list *list, size_t first)
{
    const char *one = list->files[first].path, *other = list->files[list->count - 1].path;
    ptrdiff_t size = strrchr(one, '/') - one;
    return strrchr(other, '/') - other == size && strncmp(one, other, (size_t)size) == 0;
}

static void keep(sw_split split, sw_file_list *list, size_t first)
{
    size_t kept_count = first;
    for (size_t i = first; i < list->count; i++) {
        if (list->files[i].split == split)
            list->files[kept_count++] = list->files[i];
        else
            sw_free(list->files[i].path);
    }
    list->count = kept_count;
}

sw_status sw_splits_choose(const sw_data_source *source, const char *folder, bool are_all_splits,
                           sw_file_list *list, size_t first)
{
    examples found = find_examples(list, first);
    int split_count = 0;
    for (int split = 0; split < SW_SPLIT_COUNT; split++) split_count += found.of[split] != NULL;
    bool are_unknown = are_all_splits && split_count == 1 && found.of[SW_SPLIT_NONE] &&
                       !are_in_one_folder(list, first);
    if (!are_unknown && (split_count == 1 || !(held_out_example(&found) || are_all_splits)))
        return SW_OK;

    sw_split chosen = !source->is_for_evaluation      ? SW_SPLIT_TRAIN
                      : found.of[SW_SPLIT_VALIDATION] ? SW_SPLIT_VALIDATION
                                                      : SW_SPLIT_TEST;
    if (!found.of[chosen])
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has several splits, and none is called %s; in place of it, name the "
                       "folder or the files of one. It has %s and %s",
                       folder, split_names[chosen], list->files[first].path,
                       list->files[list->count - 1].path);
    size_t kept_count = 0, other = first;
    for (size_t i = first; i < list->count; i++) kept_count += list->files[i].split == chosen;
    while (list->files[other].split == chosen) other++;
    size_t left_count = list->count - first - kept_count;
    sw_observer_noticef(&source->observer,
                        "%s: took the %s split, and left out %zu other file%s, such as %s", folder,
                        split_names[chosen], left_count, sw_plural((int64_t)left_count),
                        list->files[other].path);
    keep(chosen, list, first);
    return SW_OK;
}

void sw_splits_warn_of_mixing(const sw_data_source *source, const sw_file_list *list)
{
    examples found = find_examples(list, 0);
    if (found.of[SW_SPLIT_TRAIN] && held_out_example(&found))
        sw_observer_noticef(&source->observer,
                            "warning: %s is read together with %s, though its name says that it is "
                            "held out; name the files of one split, or give it to --eval-data",
                            held_out_example(&found), found.of[SW_SPLIT_TRAIN]);
}
