/* The device table: memory, streams, and the kernels that the engine and the optimizers run on flat
 * buffers. An element's result never depends on where a buffer is cut, as long as cuts fall on
 * blocks, nor on the device.
 *
 * Note on streams. A call only puts work on a stream: the compute stream, unless it takes one. A
 * mark is a point on a stream, which the host can ask about and another stream can wait for. The
 * CPU does all work at once, and its marks are 0, so one schedule serves every device. The first
 * failure of any call is kept for `status`, and from then on every mark counts as passed.
 * Any thread may call the table. */
#ifndef SW_DEVICE_DEVICE_H
#define SW_DEVICE_DEVICE_H

#include <shardwright/optim.h>

#include "base/cpu.h"
#include "base/exact_sum.h"
#include "base/random.h"

/* Master weights with their copy in the compute type, which is NULL for fp32. */
typedef struct sw_weights {
    float *master;
    void *copy;
    sw_dtype copy_dtype;
} sw_weights;

/* The constants of one tensor's update. */
typedef struct sw_update_rule {
    sw_algorithm algorithm;
    float gradient_factor;        /* averages, unscales and clips */
    float coupled_decay;          /* times the weight, added to the gradient */
    float direction_decay;        /* LAMB: times the weight, added to the direction */
    float weight_keep;            /* AdamW: 1 - lr * decay */
    float step_size;              /* the rate, times LAMB's trust ratio */
    float first_keep, first_gain; /* of momentum, or of the first moment */
    float second_keep, second_gain;
    float first_correction, second_correction; /* 1 / c1 and 1 / sqrt(c2) */
    float eps;
    bool nesterov;
    float average_keep, average_gain;
    bool defers_moments; /* LAMB: the first pass stores none, and the update moves them on */
} sw_update_rule;

/* An optimizer's state, in fp32 or in bf16. See device/dither.h for how that is rounded. */
typedef struct sw_moments {
    void *first, *second; /* NULL where the rule has none */
    sw_dtype dtype;
    uint32_t first_block; /* of the whole tensor, at which the buffers start */
    sw_random random;     /* of this tensor and step */
} sw_moments;

typedef struct sw_update_buffers {
    sw_weights weights;
    const float *gradient; /* NULL moves only the average */
    sw_moments moments;
    sw_weights average; /* its master is NULL if there is none */
} sw_update_buffers;

typedef enum sw_bulk_kernel {
    SW_BULK_SQUARES, /* of the gradient */
    SW_BULK_LAMB_MOMENTS,
    SW_BULK_UPDATE
} sw_bulk_kernel;

/* The arguments of one call of such a kernel. */
typedef struct sw_bulk_piece {
    sw_update_rule rule;
    sw_update_buffers buffers;
    int64_t count;
    sw_exact_sum *sums;
} sw_bulk_piece;

typedef enum sw_stream {
    SW_COMPUTE,  /* the caller's. It never waits for another rank, but the caller's own work may. */
    SW_TRANSFER, /* copies weights and gradients, and only ever those that are ready */
    SW_REDUCE,   /* adds gradients up, and has all collectives, so that they run in one order */
    SW_STREAM_COUNT
} sw_stream;

/* Of two marks on one stream, the later is the larger. 0 has always passed. */
typedef int64_t sw_mark;

/* By which another process of the host reaches a GPU's memory. */
typedef struct sw_memory_handle {
    char bytes[64];
} sw_memory_handle;

#define SW_MOST_TERMS 64

/* Added from left to right, to what the sum holds unless `replaces`. None overlaps the sum. */
typedef struct sw_terms {
    int count;
    bool replaces;
    const float *at[SW_MOST_TERMS];
} sw_terms;

typedef struct sw_gpu_facts {
    char name[64];
    int major, minor; /* its compute capability */
    int64_t memory_bytes;
    int driver_version, runtime_version; /* of CUDA: 1000 times the major and 10 times the minor */
} sw_gpu_facts;

typedef struct sw_device sw_device;

struct sw_device {
    const char *name;
    sw_device_kind kind;
    int index;
    unsigned char uuid[16];
    /* Its memory is the host's and takes room only once it is touched, and its kernels run on the
     * thread that calls them. */
    bool is_host;
    sw_gpu_facts facts;

    /* Zeroed and 256-byte aligned; NULL sets the message. Freeing comes after all streams' work. */
    void *(*alloc)(const sw_device *self, size_t size_bytes);
    void (*free)(const sw_device *self, void *memory, size_t size_bytes);
    int64_t (*free_bytes)(const sw_device *self); /* NULL on the host */
    /* NULL on the host. The same for memory that other processes open, with NULL setting the
     * message and leaving the device usable. Closing and freeing wait for the whole GPU. */
    void *(*alloc_shared)(const sw_device *self, size_t size_bytes, sw_memory_handle *handle);
    void (*free_shared)(const sw_device *self, void *memory);
    void *(*open_shared)(const sw_device *self, const sw_memory_handle *handle);
    void (*close_shared)(const sw_device *self, void *memory);
    /* Zeroed host memory that copies and kernels reach too. Freeing may wait for the device. */
    void *(*alloc_pinned)(const sw_device *self, size_t size_bytes);
    void (*free_pinned)(const sw_device *self, void *memory, size_t size_bytes);
    /* NULL on the host. The same for pinned memory that other processes open. Its owner closes it
     * with its handle, and the others with NULL. Closing waits for all streams. */
    void *(*alloc_shared_pinned)(const sw_device *self, size_t size_bytes,
                                 sw_memory_handle *handle);
    void *(*open_shared_pinned)(const sw_device *self, const sw_memory_handle *handle);
    void (*close_shared_pinned)(const sw_device *self, void *memory, size_t size_bytes,
                                const sw_memory_handle *handle);
    /* Between its own and pinned memory. */
    void (*copy)(const sw_device *self, sw_stream stream, void *to, const void *from,
                 size_t size_bytes);
    void (*zero)(const sw_device *self, void *memory, size_t size_bytes);
    /* From and to any host memory, which is free or filled when they return. */
    void (*upload)(const sw_device *self, void *to, const void *host, size_t size_bytes);
    sw_status (*download)(const sw_device *self, void *host, const void *from, size_t size_bytes);

    sw_mark (*mark)(const sw_device *self, sw_stream stream);
    bool (*has_passed)(const sw_device *self, sw_mark mark);
    void (*wait)(const sw_device *self, sw_stream stream, sw_mark mark);
    /* For other libraries: makes the GPU this thread's device, and gives the cudaStream_t. */
    void *(*native_stream)(const sw_device *self, sw_stream stream);
    void (*set_compute_stream)(const sw_device *self, void *native_stream);
    sw_status (*status)(const sw_device *self);
    void (*destroy)(const sw_device *self);

    void (*add)(const sw_device *self, sw_stream stream, float *sum, const sw_terms *terms,
                int64_t count);
    void (*cast)(const sw_device *self, void *to, sw_dtype dtype, const float *from, int64_t count);
    /* Adds one term to `sum`, in its own memory, for each block of SW_BLOCK_ELEMS values. */
    void (*sum_squares)(const sw_device *self, const float *values, int64_t count,
                        sw_exact_sum *sum);
    /* LAMB's first pass: moves the moments on, and sums the squares of weights and direction. */
    void (*lamb_moments)(const sw_device *self, const sw_update_rule *rule,
                         const sw_update_buffers *buffers, int64_t count, sw_exact_sum squares[2]);
    /* Updates state, weights, average and their compute copies in one pass over memory. */
    void (*update)(const sw_device *self, const sw_update_rule *rule,
                   const sw_update_buffers *buffers, int64_t count);
    /* NULL on the host. Many calls of one of those three, in no order. See device/bulk.h. */
    void (*run_pieces)(const sw_device *self, sw_bulk_kernel kernel, const sw_bulk_piece *pieces,
                       int count);

    /* Muon's first pass: moves the momentum on, and puts the direction in the gradient's place. */
    void (*muon_momentum)(const sw_device *self, const sw_update_rule *rule, float *gradient,
                          const sw_moments *moments, int64_t count);
    /* Between a matrix, divided by `divisor`, and bf16 that is transposed if rows > columns. */
    void (*muon_pack)(const sw_device *self, uint16_t *halves, const float *matrix, int64_t rows,
                      int64_t columns, float divisor);
    void (*muon_unpack)(const sw_device *self, float *matrix, const uint16_t *halves, int64_t rows,
                        int64_t columns);
    /* halves = keep * halves + gain * term, in bf16. */
    void (*muon_blend)(const sw_device *self, uint16_t *halves, float keep, const float *term,
                       float gain, int64_t count);
    /* Plain and slow, for callers that bring none. */
    void (*multiply)(const sw_device *self, const sw_product *product);
};

/* Every level gives the bits of SW_ISA_BASELINE, the reference. */
const sw_device *sw_device_cpu(sw_isa isa);

/* The device that `config` asks for. Release `*out` with its `destroy`. */
sw_status sw_device_open(const sw_comm_config *config, int local_rank, const sw_device **out);

/* Of the device's memory, as the compute stream leaves it. */
sw_status sw_device_checksum(const sw_device *device, const void *memory, size_t size_bytes,
                             uint64_t *checksum);

static inline sw_weights sw_weights_at(sw_weights weights, int64_t offset)
{
    if (weights.master) weights.master += offset;
    if (weights.copy) weights.copy = (uint16_t *)weights.copy + offset;
    return weights;
}

/* `offset` falls on a block. */
static inline sw_moments sw_moments_at(sw_moments moments, int64_t offset)
{
    size_t offset_bytes = (size_t)offset * (moments.dtype == SW_F32 ? 4 : 2);
    if (moments.first) moments.first = (char *)moments.first + offset_bytes;
    if (moments.second) moments.second = (char *)moments.second + offset_bytes;
    moments.first_block += (uint32_t)(offset / SW_BLOCK_ELEMS);
    return moments;
}

#endif
