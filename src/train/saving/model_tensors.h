/* Which of an architecture's parameters go into a saved model or adapter, in which order and under
 * which names. The handles are the parameters' numbers. Nothing here is collective. */
#ifndef SW_TRAIN_SAVING_MODEL_TENSORS_H
#define SW_TRAIN_SAVING_MODEL_TENSORS_H

#include "models/arch.h"
#include "train/saving/tensor_list.h"

/* Those of transformers' model, with any adapters merged into their layers. */
sw_status sw_list_model(sw_tensor_list *list, const sw_arch *arch);

/* Those that the adapter `holds`, as PEFT's file. Lays the list out too. */
sw_status sw_list_adapter(sw_tensor_list *list, const sw_arch *arch, const bool *holds);

#endif
