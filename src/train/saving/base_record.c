#include "train/saving/base_record.h"

#include <stdlib.h>
#include <string.h>

#include "checkpoint/reader.h"
#include "train/saving/saver.h"

sw_status sw_base_record_make(const sw_source *source, json_t **out)
{
    sw_path folder;
    if (!realpath(source->folder.text, folder.text)) folder = source->folder;
    *out = json_pack("{ss ss ss}", "name", source->adapter.base_name.text, "folder", folder.text,
                     "checksum", sw_checksum_format(source->adapter.base_digest).text);
    if (*out) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "cannot record the path %s: it is not UTF-8, or memory ran out",
                   folder.text);
}

sw_status sw_base_record_read(sw_checkpoint *checkpoint, sw_base_record *out)
{
    const char *text;
    size_t size;
    *out = (sw_base_record){0};
    SW_TRY(sw_checkpoint_file(checkpoint, SW_BASE_FILE, &text, &size));
    if (!text || !sw_checkpoint_has_part(checkpoint, SW_PART_ADAPTER)) return SW_OK;
    SW_TRY(sw_json_parse(text, size, SW_BASE_FILE, &out->json));
    if (json_unpack(out->json, "{ss ss ss}", "name", &out->name, "folder", &out->folder, "checksum",
                    &out->checksum) == 0)
        return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "%s: " SW_BASE_FILE " lacks the name, folder or checksum",
                   sw_checkpoint_path(checkpoint));
}

sw_status sw_base_record_check(const sw_base_record *record, const char *folder,
                               const uint64_t *digest)
{
    if (digest && strcmp(sw_checksum_format(*digest).text, record->checksum) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the weights in %s are not those that the checkpoint's adapter was trained on, "
                   "which were in %s; give that base with --model",
                   folder, record->folder);
}
