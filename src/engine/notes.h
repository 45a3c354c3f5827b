/* The messages between the twins of a model. */
#ifndef SW_ENGINE_NOTES_H
#define SW_ENGINE_NOTES_H

#include <shardwright/model.h>

#include "comm/comm.h"

typedef enum sw_note_kind {
    SW_NOTE_WRITE_READY,  /* the sender has stopped reading, and wants to write */
    SW_NOTE_WRITE_DONE,   /* followed by a flag for each unit, set if it was written */
    SW_NOTE_ROUND_OPEN,   /* the sender takes contributions */
    SW_NOTE_CONTRIBUTION, /* followed by a flag for each tensor of the unit, set if it was used */
    SW_NOTE_RECEIPT,      /* the sender is done with the contribution `number` */
    SW_NOTE_CLOSED,       /* the sender's next micro-batch is complete */
    SW_NOTE_FINISHED      /* the sender has no more micro-batches in this round */
} sw_note_kind;

typedef struct sw_note {
    int32_t kind, unit;
    int64_t microbatch; /* of the sender, from 0 in each round */
    int64_t offset;     /* in its staging */
    int64_t number;     /* for the receipt; -1 if none is wanted */
    sw_mark mark;       /* on the sender's compute stream, of all that it did before */
} sw_note;

/* Locked. `to` includes this rank. All get the note once the compute stream has got here, but a
 * rank alone gets it at once, and has its streams wait instead. A failure ends the communicator. */
void sw_note_send(sw_model *model, sw_group to, sw_note note, sw_bytes flags);
/* Locked. Sends at once. */
void sw_note_send_receipt(sw_model *model, int to, int64_t number);

extern const sw_endpoint_ops sw_model_endpoint_ops;

#endif
