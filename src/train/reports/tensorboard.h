/* Event files that TensorBoard reads. Nothing here is collective. */
#ifndef SW_TRAIN_REPORTS_TENSORBOARD_H
#define SW_TRAIN_REPORTS_TENSORBOARD_H

#include "base/file.h"
#include "train/reports/scalars.h"

/* Starts a file in `folder`, and removes those that earlier calls made there. Release `*out` with
 * sw_file_close() whatever the outcome. */
sw_status sw_tensorboard_open(const char *folder, sw_file **out);

sw_status sw_tensorboard_add(sw_file *file, const sw_scalars *scalars);

#endif
