#include "data/splits.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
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

/* The last word that names a split, within `size` bytes of a path. */
typedef struct split_word {
    sw_split split;
    const char *start;
} split_word;

static split_word last_split_word(const char *path, size_t size)
{
    split_word found = {SW_SPLIT_NONE, path};
    for (const char *word = path, *end; word < path + size; word = end + 1) {
        for (end = word; isalpha((unsigned char)*end);) end++;
        sw_split split = split_of_word(word, (size_t)(end - word));
        if (split) found = (split_word){split, word};
    }
    return found;
}

sw_split sw_split_by_name(const char *path)
{
    return last_split_word(path, strlen(path)).split;
}

static sw_split split_of_folder(const char *root, const sw_data_file *file)
{
    const char *path = file->path + strlen(root);
    return last_split_word(path, (size_t)(sw_path_name(path) - path)).split;
}

void sw_splits_heed_folders(const char *root, sw_file_list *list, size_t first)
{
    bool differ = false;
    for (size_t i = first; i < list->count; i++) {
        if (sw_split_by_name(sw_path_name(list->files[i].path)) > SW_SPLIT_TRAIN) return;
        differ |=
            split_of_folder(root, &list->files[i]) != split_of_folder(root, &list->files[first]);
    }
    for (size_t i = first; differ && i < list->count; i++) {
        sw_split split = split_of_folder(root, &list->files[i]);
        if (list->files[i].split && split) list->files[i].split = split;
    }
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

/* The size of the split's whole name, such as train_sft, which `*start` then points to. */
static size_t find_whole_name(const char *path, const char **start)
{
    const char *end = *start = last_split_word(path, strlen(path)).start;
    while (isalpha((unsigned char)*end) || (*end == '_' && isalpha((unsigned char)end[1]))) end++;
    return (size_t)(end - *start);
}

static void warn_of_namesakes(const sw_data_source *source, const sw_file_list *list, size_t first)
{
    const sw_data_file *one = &list->files[first];
    const char *name, *other_name;
    size_t size = find_whole_name(one->path, &name);
    for (const sw_data_file *other = one; other < list->files + list->count; other++)
        if (find_whole_name(other->path, &other_name) != size ||
            strncasecmp(name, other_name, size) != 0) {
            sw_observer_noticef(&source->observer,
                                "warning: %s and %s are both taken for the %s split; if they are "
                                "of two splits, give a pattern for the files of one",
                                one->path, other->path, split_names[one->split]);
            return;
        }
}

static sw_status keep_one_split(const sw_data_source *source, const char *folder,
                                bool are_all_splits, sw_file_list *list, size_t first)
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

sw_status sw_splits_choose(const sw_data_source *source, const char *folder, bool are_all_splits,
                           sw_file_list *list, size_t first)
{
    SW_TRY(keep_one_split(source, folder, are_all_splits, list, first));
    if (!find_examples(list, first).of[SW_SPLIT_NONE]) warn_of_namesakes(source, list, first);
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
