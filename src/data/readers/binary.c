#include "data/readers/binary.h"

#include <string.h>

#include "base/numbers.h"
#include "data/file_list.h"
#include "data/utf8.h"

#define CONVERT "convert it to JSON Lines, as datasets' to_json() does"
#define UNPACK "unpack it, or pack it with zstd, xz or gzip"
#define GIVE_IDS "write them to a .bin file as nanoGPT does, or as JSON Lines with \"input_ids\""
#define GIVE_TEXT "give text, JSON Lines, CSV, TSV or Parquet"

const sw_binary_kind sw_binary_token_ids = {"binary, and may hold token ids",
                                            "for that, leave out --data-format", false};
const sw_binary_kind sw_binary_unknown = {"binary", GIVE_TEXT "; if it holds token ids, " GIVE_IDS,
                                          false};

const sw_binary_kind sw_binary_columnar = {"Parquet or Arrow", "leave out --data-format", false};
const sw_binary_kind sw_binary_idx = {"an IDX array", GIVE_TEXT, false};

static const sw_binary_kind avro = {"Avro", CONVERT, true}, orc = {"ORC", CONVERT, true},
                            twice = {"packed twice", "unpack it", false},
                            weights = {"a model's weights", GIVE_TEXT, false},
                            bzip2 = {"packed with bzip2", UNPACK, true},
                            lz4 = {"packed with lz4", UNPACK, true},
                            zip = {"a zip archive, such as an Office document or PyTorch's weights",
                                   GIVE_TEXT, false},
                            tar = {"a tar archive", "unpack it", false},
                            seven_zip = {"a 7z archive", "unpack it", false},
                            office = {"an Office document", GIVE_TEXT, false},
                            pdf = {"a PDF", GIVE_TEXT, false},
                            numpy = {"a NumPy array", "if it holds token ids, " GIVE_IDS, false},
                            hdf5 = {"HDF5", GIVE_TEXT, false},
                            sqlite = {"an SQLite database", GIVE_TEXT, false},
                            pickle = {"a Python pickle", GIVE_TEXT, false},
                            lfs = {"a Git LFS pointer", "fetch it with `git lfs pull`", false};

const sw_binary_kind *sw_binary_by_name(const char *path)
{
    static const struct {
        const char *extension;
        const sw_binary_kind *kind;
    } names[] = {{".parquet", &sw_binary_columnar},
                 {".pq", &sw_binary_columnar},
                 {".arrow", &sw_binary_columnar},
                 {".feather", &sw_binary_columnar},
                 {".avro", &avro},
                 {".orc", &orc},
                 {".bz2", &bzip2},
                 {".lz4", &lz4},
                 {".zip", &zip},
                 {".tar", &tar},
                 {".tgz", &tar},
                 {".7z", &seven_zip},
                 {".xlsx", &office},
                 {".xls", &office},
                 {".npy", &numpy},
                 {".npz", &numpy},
                 {".h5", &hdf5},
                 {".pkl", &pickle},
                 {".bin", &sw_binary_token_ids}};
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (sw_has_extension(path, names[i].extension)) return names[i].kind;
    return NULL;
}

#define AT(offset, bytes) (offset), (bytes), sizeof(bytes) - 1

const sw_binary_kind *sw_binary_by_signature(const sw_buffer *start)
{
    static const struct {
        size_t offset;
        const char *bytes;
        size_t size;
        const sw_binary_kind *kind;
    } signatures[] = {{AT(256, "\0ustar"), &tar},
                      {AT(0, "PK\3\4"), &zip},
                      {AT(0, "7z\xBC\xAF"), &seven_zip},
                      {AT(0, "\xD0\xCF\x11\xE0"), &office},
                      {AT(0, "PAR1\x15"), &sw_binary_columnar},
                      {AT(0, "ARROW1\0"), &sw_binary_columnar},
                      {AT(0, "\xFF\xFF\xFF\xFF"), &sw_binary_columnar},
                      {AT(0, "Obj\1"), &avro},
                      {AT(0, "%PDF-"), &pdf},
                      {AT(0, "\x28\xB5\x2F\xFD"), &twice},
                      {AT(0, "\xFD\x37zXZ"), &twice},
                      {AT(4, "1AY&SY"), &bzip2},
                      {AT(0, "\4\x22\x4D\x18"), &lz4},
                      {AT(0, "\x93NUMPY"), &numpy},
                      {AT(0, "\x89HDF"), &hdf5},
                      {AT(0, "SQLite format 3\0"), &sqlite},
                      {AT(0, "\x80\2\x8A\x0A"), &weights},
                      {AT(0, "GGUF"), &weights},
                      {AT(4, "\0\0\0\0{\""), &weights},
                      {AT(0, "\x80\4\x95"), &pickle},
                      {AT(0, "\x80\5\x95"), &pickle},
                      {AT(0, "\0\0\x08"), &sw_binary_idx},
                      {AT(0, "version https://git-lfs"), &lfs}};
    for (size_t i = 0; i < SW_COUNT_OF(signatures); i++)
        if (start->size >= signatures[i].offset + signatures[i].size &&
            !memcmp(start->data + signatures[i].offset, signatures[i].bytes, signatures[i].size))
            return signatures[i].kind;
    return NULL;
}

bool sw_has_many_zeros(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += text[i] == '\0';
    return count >= 4 && 8 * count >= size;
}

/* A single one may be a delimiter, however often it comes. */
bool sw_has_many_controls(const char *text, size_t size)
{
    const uint32_t usual = 1U << '\t' | 1U << '\n' | 1U << '\f' | 1U << '\r' | 1U << '\x1B';
    uint32_t seen = 0;
    size_t count = 0;
    for (size_t i = 0; i < size; i++) {
        uint32_t bit = (unsigned char)text[i] < ' ' ? (1U << text[i]) & ~usual : 0;
        seen |= bit;
        count += bit != 0;
    }
    bool are_several = (seen & (seen - 1)) != 0;
    return (are_several && count >= 4 && 100 * count >= sw_utf8_count(text, size)) ||
           sw_has_many_zeros(text, size);
}

sw_status sw_refuse_binary(const sw_binary_kind *kind)
{
    return SW_FAIL(SW_ERR_INPUT, "the file is %s, which can't be read; %s", kind->what,
                   kind->way_out);
}
