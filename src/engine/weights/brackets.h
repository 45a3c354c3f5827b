/* A unit's use on this rank. Only the caller's thread touches it. */
#ifndef SW_ENGINE_BRACKETS_H
#define SW_ENGINE_BRACKETS_H

#include <shardwright/model.h>

/* A summon's whole copy of a unit. */
typedef struct sw_unit_copy {
    float *master;
    void *compute; /* NULL until a bracket needs it in another type */
    int64_t elem_count;
    uint64_t checksum; /* when it last matched the shards */
    int summon_count;
    bool is_in_bracket;
} sw_unit_copy;

typedef struct sw_bracket {
    int open_counts[2]; /* by pass */
    int reader_count;   /* those, and the brackets of units that tie its tensors in */
    double opened_at_s[2];
    const char *weights;
    sw_unit_copy *summoned;
    sw_unit_copy *reading; /* the copy behind `weights`, which may outlast its summons */
} sw_bracket;

sw_status sw_brackets_check_closed(const sw_model *model, const char *call);
/* Frees a copy once neither a summon nor a bracket has it. */
void sw_unit_copy_drop(const sw_model *model, sw_unit_copy *copy);

#endif
