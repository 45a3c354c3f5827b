#include "harness.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static sw_path folder;

void fuzz_fail(const char *what, int line)
{
    fprintf(stderr, "line %d expected %s; the last error is: %s\n", line, what, sw_last_error());
    abort();
}

bool fuzz_accepts(sw_status status)
{
    FUZZ_EXPECT(status == SW_OK || (status == SW_ERR_INPUT && sw_last_error()[0] != '\0'));
    return status == SW_OK;
}

const char *fuzz_folder(void)
{
    return folder.text;
}

const char *fuzz_write(const char *name, const void *bytes, size_t size)
{
    static sw_path path;
    FUZZ_EXPECT_OK(sw_path_format(&path, "%s/%s", folder.text, name));
    /* Not O_TRUNC, after which some file systems flush to the disk on closing. */
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    FUZZ_EXPECT(write(fd, bytes, size) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    close(fd);
    return path.text;
}

void fuzz_add_seed(int mode, const void *bytes, size_t size)
{
    static int count;
    const char *corpus = getenv("FUZZ_SEEDS"), first = (char)mode;
    if (!corpus) return;
    sw_path path;
    sw_buffer seed = {0};
    FUZZ_EXPECT_OK(sw_buffer_append(&seed, &first, mode >= 0));
    FUZZ_EXPECT_OK(sw_buffer_append(&seed, bytes, size));
    FUZZ_EXPECT_OK(sw_path_format(&path, "%s/seed-%d", corpus, count++));
    FUZZ_EXPECT_OK(sw_file_replace(path.text, seed.data, seed.size));
    sw_buffer_free(&seed);
}

void fuzz_add_seed_file(int mode, const char *path)
{
    sw_buffer contents = {0};
    FUZZ_EXPECT_OK(sw_file_read_all(path, 1 << 20, &contents));
    fuzz_add_seed(mode, contents.data, contents.size);
    sw_buffer_free(&contents);
}

static void remove_folder(void)
{
    sw_path_remove(folder.text);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    FUZZ_EXPECT_OK(sw_path_format(&folder, "%s.files-XXXXXX", **argv));
    FUZZ_EXPECT(mkdtemp(folder.text) && atexit(remove_folder) == 0);
    fuzz_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int64_t live_count = sw_memory_live_count();
    sw_set_error(SW_OK, "");
    fuzz_one((const char *)data, size);
    FUZZ_EXPECT(sw_memory_live_count() == live_count);
    return 0;
}
