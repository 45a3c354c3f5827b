/* --freeze. Not collective. */
#ifndef SW_TRAIN_SOURCE_FREEZE_H
#define SW_TRAIN_SOURCE_FREEZE_H

#include "models/arch.h"
#include "train/settings.h"

/* Freezes the parameters that a shell pattern matches, by their own name or by that of a module
 * that holds them. A pattern that matches nothing is an error, and so is freezing everything. */
sw_status sw_freeze_matching(sw_arch *arch, const sw_paths *patterns);

#endif
