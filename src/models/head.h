/* A head turns a backbone's hidden states into logits. All of transformers' heads are this chain,
 * with some links left out, so a family only says which it has and what they are called:
 *
 *     pooling → dropout → dense → activation → norm → dropout → output layer */
#ifndef SW_MODELS_HEAD_H
#define SW_MODELS_HEAD_H

#include "models/builder.h"

/* Names are those of modules, and string literals. */
typedef struct sw_head_form {
    const char *class_name; /* NULL for the family's stem with the usual ending */
    sw_pooling pooling;
    double input_dropout;
    const char *dense; /* may be NULL, and then there is no activation either */
    bool dense_lacks_bias;
    sw_activation activation;
    const char *norm; /* may be NULL */
    bool norm_lacks_bias;
    double epsilon;
    double dropout;
    const char *output;
    const char *tied_name;  /* if the output's weight is the embedding, its full name in files */
    const char *bias;       /* the module that has the output's bias; NULL for none */
    const char *bias_alias; /* a further full name of that in files; may be NULL */
    double output_stddev;   /* of its initial weights; 0 for the builder's */
    bool is_required;       /* else a file may lack its tensors, which then start afresh */
    const char *const *carried_names; /* see sw_arch_carried_spellings(); may be NULL */
} sw_head_form;

/* The heads of most decoders: "lm_head", tied if "tie_word_embeddings", and "score". False for a
 * kind that they lack. */
bool sw_describe_decoder_head(sw_config *config, sw_head_kind kind, bool tied_by_default,
                              sw_head_form *form);

typedef struct sw_head {
    sw_head_form form;
    int first_param; /* all from here on are its own */
    sw_linear dense, output;
    sw_norm norm;
} sw_head;

/* Adds the parameters of a head whose form is set, and fills in its facts. With
 * `has_new_output`, a stored output layer is of no use, and neither is the config's word on its
 * loss. */
void sw_head_build(sw_head *head, sw_head_kind kind, bool has_new_output, sw_builder *builder);

/* Gives what the output layer takes, a row for each of `places`. `x` is the backbone's result. */
sw_tensor sw_head_forward(const sw_head *head, sw_tape *tape, sw_tensor x, sw_samples samples,
                          sw_rows places);

#endif
