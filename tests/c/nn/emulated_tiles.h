/* AMX in plain C, with tiles as wide as a vector. Only nn/cpu/loops/tiles.h includes it. */
#ifndef SW_TESTS_NN_EMULATED_TILES_H
#define SW_TESTS_NN_EMULATED_TILES_H

static _Thread_local float tiles[8][LANES][LANES];

#define TILE_LOAD(tile, data, stride) load_tile(tile, data, stride)
#define TILE_STREAM(tile, data, stride) load_tile(tile, data, stride)
#define TILE_STORE(tile, data, stride) store_tile(tile, data, stride)
#define TILE_MULTIPLY(sums, a, b) multiply_tiles(sums, a, b)

static void load_tile(int tile, const float *data, int64_t stride)
{
    for (int row = 0; row < LANES; row++) put(tiles[tile][row], get(data + row * stride));
}

static void store_tile(int tile, float *data, int64_t stride)
{
    for (int row = 0; row < LANES; row++) put(data + row * stride, get(tiles[tile][row]));
}

static void multiply_tiles(int sums, int a, int b)
{
    for (int row = 0; row < LANES; row++) {
        vec sum = get(tiles[sums][row]);
        for (int word = 0; word < LANES; word++)
            sum = add_pair_products(broadcast(&tiles[a][row][word]), get(tiles[b][word]), sum);
        put(tiles[sums][row], sum);
    }
}

static void claim_tiles(void)
{
}

static void release_tiles(void)
{
}

#endif
