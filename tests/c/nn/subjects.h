/* The backends that the kernel and gradient tests go through. */
#ifndef SW_TESTS_NN_SUBJECTS_H
#define SW_TESTS_NN_SUBJECTS_H

#include "nn/harness/harness.h"

#define MAX_SUBJECTS 12

typedef struct subjects {
    int count;
    sw_subject each[MAX_SUBJECTS];
} subjects;

/* Adds every kind of CPU code that this machine runs, with twins on 1, 2 and 8 threads. Start from
 * a zeroed list, and release it with subjects_release() whatever the outcome. */
sw_status subjects_add_cpu(subjects *all);
/* The same without those that use oneDNN. */
sw_status subjects_add_builtin(subjects *all);
void subjects_release(subjects *all);

#endif
