/* The input is both a pattern and the state.json of a saved data set, in a folder of a few files.
 */
#include "../harness.h"

#include "data/file_list.h"

static const char *const names[] = {"a.txt", "d/b[1].jsonl", "d/train/c.arrow", "d/test/c.arrow",
                                    "d/test/dataset_info.json"};

void fuzz_seeds(void)
{
    sw_path folder;
    FUZZ_EXPECT_OK(sw_path_format(&folder, "%s/d/train", fuzz_folder()));
    FUZZ_EXPECT_OK(sw_dir_create(folder.text));
    FUZZ_EXPECT_OK(sw_path_format(&folder, "%s/d/test", fuzz_folder()));
    FUZZ_EXPECT_OK(sw_dir_create(folder.text));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) fuzz_write(names[i], "", 0);
    const char *const seeds[] = {"**/*", "?/**/t*/",
                                 "d/**", "[c-e]//b\\[1].*",
                                 "d",    "{\"_data_files\":[{\"filename\":\"c.arrow\"}]}"};
    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++)
        fuzz_add_seed(-1, seeds[i], strlen(seeds[i]));
}

static void list_files(const char *path)
{
    sw_data_source source = {.paths = &path, .path_count = 1};
    sw_file_list list;
    if (fuzz_accepts(sw_file_list_make(&source, &list))) FUZZ_EXPECT(list.count > 0);
    sw_file_list_free(&list);
}

void fuzz_one(const char *data, size_t size)
{
    fuzz_write("d/test/state.json", data, size);
    list_files(fuzz_folder());
    sw_path pattern;
    if (sw_path_format(&pattern, "%s/%.*s", fuzz_folder(), (int)size, data) == SW_OK &&
        !strstr(pattern.text, "..")) /* which would leave the folder */
        list_files(pattern.text);
}
