/* The first byte says whether the rest is a whole manifest, or one that is given its checksum. It
 * lies beside the files of a real checkpoint. */
#include "../harness.h"

#include "checkpoint/manifest.h"

enum {
    WHOLE,
    UNSEALED,
    MODE_COUNT
};

static sw_comm *comm;
static sw_state *state;
static sw_path folder;

static void make_state(void)
{
    static int64_t counter;
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    sw_layout *layout;
    sw_model *model;
    sw_optimizer *optimizer;
    config.thread_count = 1;
    FUZZ_EXPECT_OK(sw_comm_create(&config, &comm));
    FUZZ_EXPECT_OK(sw_layout_create(&layout));
    FUZZ_EXPECT_OK(sw_layout_add_param(layout, SW_ROOT_UNIT, "w", 2, (int64_t[]){2, 3}, NULL));
    FUZZ_EXPECT_OK(sw_model_create(comm, layout, NULL, &model));
    sw_layout_destroy(layout);
    FUZZ_EXPECT_OK(sw_optimizer_create(model, NULL, &optimizer));
    FUZZ_EXPECT_OK(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_ADAMW_INIT, NULL, 0));
    FUZZ_EXPECT_OK(sw_state_create(comm, &state));
    FUZZ_EXPECT_OK(sw_state_add_model(state, "model", model));
    FUZZ_EXPECT_OK(sw_state_add_optimizer(state, "o", optimizer));
    FUZZ_EXPECT_OK(sw_state_add_tensor(state, "model", "n", "I64", 0, NULL, &counter));
    FUZZ_EXPECT_OK(sw_state_set_file(state, "state.json", "{}", 2));
}

void fuzz_seeds(void)
{
    make_state();
    sw_path path;
    sw_buffer text = {0};
    FUZZ_EXPECT_OK(sw_path_format(&folder, "%s/saved", fuzz_folder()));
    FUZZ_EXPECT_OK(sw_path_format(&path, "%s/" SW_MANIFEST_FILE, folder.text));
    FUZZ_EXPECT_OK(sw_checkpoint_save(state, folder.text, 0));
    FUZZ_EXPECT_OK(sw_file_read_all(path.text, 1 << 20, &text));
    fuzz_add_seed(WHOLE, text.data, text.size);
    fuzz_add_seed(UNSEALED, text.data, (size_t)(strstr(text.data, "  \"checksum\":") - text.data));
    sw_buffer_free(&text);
}

static void use(sw_checkpoint *checkpoint)
{
    bool is_sound = fuzz_accepts(sw_checkpoint_verify(checkpoint, NULL));
    for (int i = 0; i < sw_checkpoint_tensor_count(checkpoint); i++) {
        const sw_tensor_info *info = sw_checkpoint_tensor(checkpoint, i);
        char bytes[64];
        int64_t size = info->size_bytes < 64 ? info->size_bytes : 64;
        FUZZ_EXPECT(sw_checkpoint_find(checkpoint, info->part, info->name) == i);
        sw_status status = sw_checkpoint_read(checkpoint, i, info->size_bytes - size, size, bytes);
        FUZZ_EXPECT(fuzz_accepts(status) || !is_sound);
    }
    const char *name, *contents;
    for (int i = 0; (name = sw_checkpoint_file_name(checkpoint, i)); i++) {
        FUZZ_EXPECT(sw_path_is_plain_name(name));
        FUZZ_EXPECT(fuzz_accepts(sw_checkpoint_file(checkpoint, name, &contents, NULL)) ||
                    !is_sound);
    }
    for (unsigned flags = 0; flags <= SW_LOAD_PARTIAL; flags++) {
        sw_status status = sw_checkpoint_load(checkpoint, state, flags);
        FUZZ_EXPECT(status == SW_ERR_MISMATCH || fuzz_accepts(status) || !is_sound);
    }
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0) return;
    sw_buffer text = {0};
    FUZZ_EXPECT_OK(sw_buffer_append(&text, data + 1, size - 1));
    if ((unsigned char)data[0] % MODE_COUNT == UNSEALED) FUZZ_EXPECT_OK(sw_manifest_seal(&text));
    fuzz_write("saved/" SW_MANIFEST_FILE, text.data, text.size);
    sw_buffer_free(&text);

    sw_checkpoint *checkpoint;
    sw_status status = sw_checkpoint_open(folder.text, &checkpoint);
    if (status != SW_ERR_UNSUPPORTED && fuzz_accepts(status)) use(checkpoint);
    sw_checkpoint_close(checkpoint);
}
