#include "cli/flags.h"

#include <string.h>

#include "base/numbers.h"
#include "base/pool.h"
#include "cli/suggest.h"

#define OPTION(field) offsetof(cli_options, field)
#define SETTING(field) offsetof(cli_options, settings.field)
#define HEADING(title)                                                                             \
    {                                                                                              \
        "", NULL, 0, CLI_HEADING, 0, .help = (title)                                               \
    }

#define MAX_RANKS (1 << 20)
#define MAX_COUNT INT32_MAX

enum {
    TRAIN = CLI_TRAIN,
    PLANNED = CLI_TRAIN | CLI_PLAN,
    READING = CLI_TRAIN | CLI_EVAL,
    PARSING = READING | CLI_TOKENIZE,
    SIZED = CLI_TRAIN | CLI_EVAL | CLI_PLAN,
    COMPUTING = SIZED | CLI_PREDICT,
    MODELLED = COMPUTING | CLI_TOKENIZE
};

/* clang-format off */
const cli_flag cli_flags[] = {
    HEADING("Model"),
    {"--model", "M", MODELLED, CLI_TEXT, SETTING(model), .required = true,
     .help = "A Hugging Face folder or PEFT adapter, a hub name such as "
             "google-bert/bert-base-uncased, or a preset (bert-tiny, mlp), which brings its own "
             "defaults."},
    {"--task", NULL, MODELLED, CLI_CHOICE, SETTING(task), .choices = sw_task_names,
     .help = "What the model learns. Default: what the config's architectures names, or else "
             "masked-lm for an encoder and causal-lm for a decoder."},
    {"--new-head", NULL, TRAIN | CLI_TOKENIZE, CLI_SWITCH, SETTING(new_head),
     .help = "Give a classifier a new output layer, for the labels that the data has."},
    {"--from-scratch", NULL, TRAIN, CLI_SWITCH, SETTING(from_scratch),
     .help = "Start from random weights, whatever the model has."},
    {"--dropout", "P", PLANNED, CLI_FRACTION, SETTING(dropout),
     .help = "Overrides every dropout of the model's config."},
    {"--freeze", "PATTERN...", PLANNED, CLI_FILES, SETTING(freeze),
     .help = "Leave the parameters or modules whose names match as they are, such as "
             "bert.embeddings or '*.layer.[0-5]'."},
    {"--vocab-size", "N", PLANNED, CLI_INTEGER, SETTING(vocab_size), .min = 16, .max = 1 << 20,
     .help = "The most tokens that bert-tiny learns from the text. Default 4096."},

    HEADING("LoRA"),
    {"--lora-rank", "R", PLANNED, CLI_INTEGER, SETTING(lora_rank), .min = 1, .max = 1 << 16,
     .help = "Freeze the model and train adapters of rank R. Writes adapter/, which PEFT loads, "
             "and the merged model/."},
    {"--lora-alpha", "A", PLANNED, CLI_POSITIVE, SETTING(lora_alpha),
     .help = "An adapter's output is scaled by A/R. Default 2R."},
    {"--lora-dropout", "P", PLANNED, CLI_FRACTION, SETTING(lora_dropout),
     .help = "Dropout on the adapters' inputs. Default 0."},
    {"--lora-targets", "NAME...", PLANNED, CLI_FILES, SETTING(lora_targets),
     .help = "The layers that get adapters, such as q_proj v_proj. Default: all linear layers in "
             "the blocks."},

    HEADING("Data"),
    {"--data", "FILE...", READING, CLI_FILES, SETTING(data), .required = true,
     .help = "Files, folders or quoted patterns: text, JSON Lines, CSV, TSV, Parquet, Arrow or "
             "a .bin of token ids, plain or packed with gzip, zstd or xz. For mlp, IDX files."},
    {"--seq-len", "N", SIZED | CLI_TOKENIZE, CLI_INTEGER, SETTING(seq_len), .min = 1,
     .max = MAX_COUNT,
     .help = "Tokens in the longest sample; longer text is split. Default: the model's, up to "
             "512."},
    {"--batch-size", "N", SIZED, CLI_INTEGER, SETTING(batch_size), .min = 1, .max = MAX_COUNT,
     .help = "Samples in one optimizer step, over all ranks. Default 32."},
    {"--micro-batch-size", "N", SIZED, CLI_INTEGER, SETTING(microbatch_size), .min = 1,
     .max = MAX_COUNT, .help = "Samples in one forward pass. Default 4."},
    {"--no-shuffle", NULL, TRAIN, CLI_SWITCH, SETTING(no_shuffle),
     .help = "Take the samples in the order of the files."},
    {"--seed", "N", PARSING | CLI_PREDICT, CLI_INTEGER, SETTING(seed), .min = 0, .max = INT64_MAX,
     .help = "For initial weights, shuffling, masks, dropout and sampling. Default 0."},

    HEADING("Reading files"),
    {"--text-column", "NAME", PARSING, CLI_TEXT, SETTING(reading.text_column),
     .help = "The column or field that holds the text, by name or number. Default: text, or the "
             "only one."},
    {"--prompt-column", "NAME", PARSING, CLI_TEXT, SETTING(reading.prompt_column),
     .help = "The text that takes no loss. Default: prompt."},
    {"--completion-column", "NAME", PARSING, CLI_TEXT, SETTING(reading.completion_column),
     .help = "The text that follows the prompt. Default: completion."},
    {"--label-column", "NAME", PARSING, CLI_TEXT, SETTING(reading.label_column),
     .help = "A classifier's labels: names, whole numbers, or for regression real numbers. "
             "Default: label."},
    {"--pair-column", "NAME", PARSING, CLI_TEXT, SETTING(reading.pair_column),
     .help = "The second text of a pair, for a classifier."},
    {"--chat-template", "FILE", PARSING | CLI_PREDICT, CLI_TEXT, SETTING(reading.chat_template),
     .help = "A Jinja template that turns a chat into text. Default: the model's."},
    {"--train-on", NULL, PARSING, CLI_CHOICE, SETTING(reading.train_on),
     .choices = sw_train_on_names,
     .help = "The tokens of a chat that take the loss. Default assistant: its turns, through "
             "their end-of-turn token."},
    {"--data-format", NULL, PARSING, CLI_CHOICE, SETTING(reading.format),
     .choices = sw_data_format_names,
     .help = "Default: by each file's name, or else by how it starts. raw-tsv has no quoting."},
    {"--records", NULL, PARSING, CLI_CHOICE, SETTING(reading.record_unit),
     .choices = sw_record_unit_names,
     .help = "What a record of a text file is. Default line; the others keep line breaks."},
    {"--encoding", "NAME", PARSING, CLI_TEXT, SETTING(reading.encoding),
     .help = "Of files without a byte-order mark, such as windows-1252. Default UTF-8."},
    {"--delimiter", "CHAR", PARSING, CLI_TEXT, SETTING(reading.delimiter),
     .help = "Between the columns of a table. Default: whichever of , ; | and tab fits."},
    {"--header-line", "N", PARSING, CLI_INTEGER, SETTING(reading.header_line), .min = 1,
     .max = MAX_COUNT, .help = "The line with a table's column names. Default: found by itself."},
    {"--no-header", NULL, PARSING, CLI_SWITCH, SETTING(reading.has_no_header),
     .help = "A table's first row is a record, and its columns go by number, from 1."},
    {"--cache-dir", "DIR", PARSING, CLI_TEXT, SETTING(cache_dir),
     .help = "Where tokenized data is kept. Default ~/.cache/shardwright/tokens."},

    HEADING("Ranks"),
    {"--ranks", "N", SIZED | CLI_RUN | CLI_CHECK, CLI_INTEGER, OPTION(rank_count), .short_name = "-n",
     .min = 1, .max = MAX_RANKS,
     .help = "Ranks, which are processes. Default 1, or with --device cuda one a GPU; under "
             "mpirun or srun the launcher decides."},
    {"--survive-losses", NULL, CLI_RUN, CLI_SWITCH, OPTION(survives_losses),
     .help = "When a signal kills a rank, let the others go on. The program must set "
             "survives_losses, and regroup."},
    {"--max-replacements", "N", CLI_RUN, CLI_INTEGER, OPTION(max_restarts), .min = 0,
     .max = MAX_COUNT,
     .help = "With --survive-losses, start up to N processes in the place of lost ones. Default 0."},
    {"--ranks-per-host", "N", CLI_PLAN, CLI_INTEGER, OPTION(ranks_per_host), .min = 1,
     .max = MAX_RANKS, .help = "Default: all ranks on one host."},
    {"--threads", "N", MODELLED | CLI_CHECK, CLI_INTEGER, OPTION(thread_count), .min = 1,
     .max = SW_MAX_THREADS, .help = "Threads a rank. Default: the usable cores, divided."},
    {"--device", NULL, COMPUTING | CLI_CHECK, CLI_CHOICE, SETTING(device),
     .choices = sw_device_names,
     .help = "Default: cuda where there is a GPU. The CUDA path is compiled and checked in "
             "emulation, but has not run on a GPU."},
    {"--strategy", NULL, SIZED, CLI_CHOICE, SETTING(strategy), .choices = sw_strategy_names,
     .help = "What is sharded. Default fsdp, or what --mesh implies."},
    {"--mesh", "RxS", SIZED, CLI_MESH, SETTING(mesh), .min = 1, .max = MAX_RANKS,
     .help = "R replicas of S shards each. Default for hsdp: one replica a host."},
    {"--reduce", NULL, SIZED, CLI_CHOICE, SETTING(reduce), .choices = sw_reduce_names,
     .help = "exact adds gradients in the order that --sum-group fixes. fast adds them where they "
             "arise, so its bits depend on the mesh. The default, auto, is exact."},
    {"--sum-group", "N|auto", PLANNED, CLI_INTEGER_OR_AUTO, SETTING(sum_group), .min = 1,
     .max = MAX_COUNT,
     .help = "Add up each N micro-batches, and then those sums. One N gives the same bits on any "
             "mesh, and auto is the N that sends least on this one. Default 1, or auto where hosts "
             "hold replicas and --reduce is not given. A resume keeps the checkpoint's."},
    {"--precision", NULL, COMPUTING, CLI_CHOICE, SETTING(precision), .choices = sw_precision_names,
     .help = "Master weights stay fp32. int8 is bf16 with 8-bit matrix products, on CPUs only. "
             "Default: bf16 where the processor has it, else fp32."},
    {"--recompute", NULL, PLANNED, CLI_SWITCH, SETTING(recompute),
     .help = "Compute each block's activations again in backward: less memory, the same bits."},
    {"--offload-optimizer", NULL, PLANNED, CLI_SWITCH, SETTING(offloads_optimizer),
     .help = "On a GPU, keep the optimizer's state in host memory: slower steps, the same bits."},
    {"--timeout", "SECONDS", READING | CLI_CHECK, CLI_POSITIVE, OPTION(timeout_s),
     .help = "How long a slow rank is waited for. Default 1800."},

    HEADING("Optimization"),
    {"--steps", "N", TRAIN, CLI_INTEGER, SETTING(steps), .min = 1, .max = MAX_COUNT,
     .help = "Length of the run in optimizer steps, over as many passes as it takes."},
    {"--epochs", "N", TRAIN, CLI_INTEGER, SETTING(epochs), .min = 1, .max = 1 << 20,
     .help = "Length of the run in passes over the data. Default 1."},
    {"--optimizer", NULL, PLANNED, CLI_CHOICE, SETTING(algorithm), .choices = sw_algorithm_names,
     .help = "Default adamw. muon takes the hidden matrices, and leaves the rest to adamw."},
    {"--optimizer-state", NULL, PLANNED, CLI_CHOICE, SETTING(state_dtype), .choices = sw_state_dtype_names,
     .help = "The type of its moments. bf16 halves their memory, and rounds at random from --seed, so that small updates add up. Default fp32."},
    {"--lr", "X", TRAIN, CLI_REAL, SETTING(lr),
     .help = "Peak learning rate. Default 5e-5 for adamw, 1e-3 for lamb, 1e-2 for sgd, "
             "1e-4 for muon."},
    {"--betas", "A,B", TRAIN, CLI_BETAS, SETTING(betas),
     .help = "For adamw, also beside muon, and lamb. Default 0.9,0.999."},
    {"--eps", "X", TRAIN, CLI_POSITIVE, SETTING(eps),
     .help = "Default 1e-8 for adamw, 1e-6 for lamb."},
    {"--momentum", "X", PLANNED, CLI_FRACTION, SETTING(momentum),
     .help = "Default 0 for sgd, 0.95 for muon."},
    {"--weight-decay", "X", TRAIN, CLI_REAL, SETTING(weight_decay),
     .help = "Biases and normalisation weights get none. Default 0.01."},
    {"--schedule", NULL, TRAIN, CLI_CHOICE, SETTING(schedule), .choices = sw_schedule_names,
     .help = "How the rate falls after the warm-up. Default linear. wsd holds it until the last "
             "--decay-steps."},
    {"--warmup-steps", "N", TRAIN, CLI_INTEGER, SETTING(warmup_steps), .min = 0, .max = MAX_COUNT,
     .help = "Steps in which the rate rises from 0. Default 0."},
    {"--warmup-ratio", "X", TRAIN, CLI_FRACTION, SETTING(warmup_ratio),
     .help = "The same as a share of the run, rounded up."},
    {"--min-lr", "X", TRAIN, CLI_REAL, SETTING(min_lr),
     .help = "The rate at which the schedule ends. Default 0, or 1e-7 for polynomial."},
    {"--decay-steps", "N", TRAIN, CLI_INTEGER, SETTING(decay_steps), .min = 0, .max = MAX_COUNT,
     .help = "Of the wsd schedule. Default: a tenth of the run."},
    {"--power", "P", TRAIN, CLI_POSITIVE, SETTING(power),
     .help = "Of the polynomial schedule. Default 1."},
    {"--max-grad-norm", "X", TRAIN, CLI_REAL, SETTING(max_grad_norm),
     .help = "Global clipping; 0 turns it off. Default 1."},
    {"--loss-scale", "X", TRAIN, CLI_POSITIVE, SETTING(loss_scale),
     .help = "The first value of fp16's dynamic loss scale. Default 65536."},
    {"--ema", "DECAY", PLANNED, CLI_FRACTION, SETTING(ema_decay),
     .help = "Keep a moving average of the weights, evaluated and saved beside the model."},

    HEADING("Output"),
    {"--out", "DIR", TRAIN, CLI_TEXT, SETTING(out), .required = true,
     .help = "The folder for model/, checkpoints/, metrics.jsonl, report.html and tensorboard/."},
    {"--trace", "FILE", TRAIN, CLI_TEXT, SETTING(trace),
     .help = "Write every rank's first 100 steps as a timeline that Perfetto opens."},
    {"--overwrite", NULL, TRAIN, CLI_SWITCH, SETTING(overwrite),
     .help = "Replace an earlier run in --out."},
    {"--eval-data", "FILE...", TRAIN, CLI_FILES, SETTING(eval_data),
     .help = "Held-out data, evaluated after the last step. Its files are left out of --data."},
    {"--eval-fraction", "X", TRAIN, CLI_FRACTION, SETTING(eval_fraction),
     .help = "Hold out this share of --data instead, the same on any ranks."},
    {"--eval-every", "N", TRAIN, CLI_INTEGER, SETTING(eval_every), .min = 0, .max = MAX_COUNT,
     .help = "Also evaluate every N steps. Default with --keep-best or --patience: every epoch, "
             "or five times in a run of at most one."},
    {"--eval-at-start", NULL, TRAIN, CLI_SWITCH, SETTING(eval_at_start),
     .help = "Also evaluate before the first step."},
    {"--keep-best", NULL, TRAIN, CLI_SWITCH, SETTING(keep_best),
     .help = "Also write model-best/, the model with the lowest held-out loss."},
    {"--patience", "N", TRAIN, CLI_INTEGER, SETTING(patience), .min = 1, .max = MAX_COUNT,
     .help = "Finish early, after N evaluations in a row without a lower held-out loss."},
    {"--save-dtype", NULL, TRAIN | CLI_EXPORT, CLI_CHOICE, SETTING(save_dtype),
     .choices = sw_save_dtype_names,
     .help = "Of the weights in model folders. Default fp32."},
    {"--labels", NULL, CLI_TOKENIZE, CLI_SWITCH, OPTION(prints_labels),
     .help = "Print the samples as they are trained on: a JSON object each, with input_ids and "
             "labels."},
    {"--top", "N", CLI_PREDICT, CLI_INTEGER, OPTION(top_count), .min = 1, .max = 1000,
     .help = "Also list the N likeliest labels, or tokens for each mask or new token."},
    {"--max-new-tokens", "N", CLI_PREDICT, CLI_INTEGER, OPTION(max_new_tokens), .min = 1,
     .max = MAX_COUNT,
     .help = "The longest continuation of a text. Default 50, or 512 with --chat."},
    {"--json", NULL, CLI_PLAN | CLI_INSPECT, CLI_SWITCH, OPTION(json), .help = "Print JSON, with sizes in bytes."},

    {"--out", "DIR", CLI_EXPORT, CLI_TEXT, SETTING(out), .required = true,
     .help = "The model folder to write."},
    {"--overwrite", NULL, CLI_EXPORT, CLI_SWITCH, SETTING(overwrite),
     .help = "Replace an earlier export in --out."},
    {"--ema", NULL, CLI_EXPORT, CLI_SWITCH, OPTION(exports_ema),
     .help = "Take the moving average of the weights."},
    {"--model", "M", CLI_EXPORT, CLI_TEXT, SETTING(model),
     .help = "The base of a LoRA run, if it is no longer where it was."},

    {"--out", "DIR", CLI_CHECK, CLI_TEXT, SETTING(out),
     .help = "A folder that all ranks must share, and be able to write, rename and lock in. What it "
             "holds is left alone."},

    HEADING("Chat and sampling"),
    {"--chat", NULL, CLI_PREDICT, CLI_SWITCH, OPTION(chats),
     .help = "Take the text as a user's turn, apply the chat template, and print the answer."},
    {"--system", "TEXT", CLI_PREDICT, CLI_TEXT, OPTION(system_text),
     .help = "A system turn to put before it."},
    {"--temperature", "X", CLI_PREDICT, CLI_REAL, OPTION(temperature),
     .help = "Sample each token at this temperature. Default: take the likeliest, or 1 with "
             "--top-p or --top-k."},
    {"--top-p", "P", CLI_PREDICT, CLI_SHARE, OPTION(top_p),
     .help = "Sample among the likeliest tokens whose probabilities add up to P."},
    {"--top-k", "N", CLI_PREDICT, CLI_INTEGER, OPTION(top_k), .min = 1, .max = MAX_COUNT,
     .help = "Sample among the N likeliest tokens."},

    HEADING("Checkpoints"),
    {"--save-every", "N", TRAIN, CLI_INTEGER, SETTING(save_every), .min = 0, .max = MAX_COUNT,
     .help = "Save a checkpoint every N steps, besides at the end and on SIGINT, SIGTERM or SIGUSR1. "
             "Default 500; 0 saves only then."},
    {"--keep", "N", TRAIN, CLI_INTEGER, SETTING(keep_count), .min = 0, .max = MAX_COUNT,
     .help = "How many of the newest checkpoints stay. Default 2; 0 keeps all."},
    {"--no-checkpoints", NULL, TRAIN, CLI_SWITCH, SETTING(no_checkpoints),
     .help = "Save only the final model."},
    {"--stop-after", "N", TRAIN, CLI_INTEGER, SETTING(stop_after), .min = 1, .max = MAX_COUNT,
     .help = "Save a checkpoint and stop after step N, with the schedule of the whole run."},
    {"--resume", NULL, TRAIN, CLI_SWITCH, SETTING(resume),
     .help = "Go on from the newest good checkpoint in --out, on any ranks, or start if there is "
             "none."},
    {"--allow-changes", NULL, TRAIN, CLI_SWITCH, SETTING(allow_changes),
     .help = "Resume even with other data or hyperparameters."},
    {"--max-restarts", "N", TRAIN, CLI_INTEGER, OPTION(max_restarts), .min = 0, .max = MAX_COUNT,
     .help = "When a rank dies, start the ranks again from the last checkpoint, up to N times. "
             "With --min-ranks, start a replacement instead. Default 0."},
    {"--min-ranks", "N", PLANNED, CLI_INTEGER, SETTING(min_ranks), .min = 1, .max = MAX_COUNT,
     .help = "Train on through lost ranks, to the same bytes, as long as N are left."},

    HEADING("General"),
    {"--config", "FILE", SIZED, CLI_TEXT, OPTION(config_path),
     .help = "Flags as a JSON object, such as {\"model\": \"bert-tiny\", \"batch_size\": 64}. Those on "
             "the command line win."},
    {"--help", NULL, MODELLED | CLI_RUN | CLI_INSPECT | CLI_EXPORT | CLI_DOWNLOAD | CLI_CHECK,
     CLI_SWITCH, OPTION(help), .short_name = "-h", .help = "Show this help."},
};
/* clang-format on */

const size_t cli_flag_count = SW_COUNT_OF(cli_flags);
_Static_assert(SW_COUNT_OF(cli_flags) <= CLI_MAX_FLAGS, "cli_options.given has a place for each");

const cli_flag *cli_flag_find(const char *name)
{
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++)
        if (!strcmp(name, flag->name) || (flag->short_name && !strcmp(name, flag->short_name)))
            return flag;
    return NULL;
}

const cli_flag *cli_flag_of(const char *name, unsigned commands)
{
    const cli_flag *first = cli_flag_find(name);
    for (const cli_flag *flag = first; flag && flag < cli_flags + cli_flag_count; flag++)
        if ((flag->commands & commands) && !strcmp(flag->name, first->name)) return flag;
    return NULL;
}

const char *cli_flag_suggest(const char *name, unsigned commands)
{
    /* What other trainers call them. */
    static const char *const synonyms[][2] = {
        {"--learning-rate", "--lr"},
        {"--max-steps", "--steps"},
        {"--num-train-epochs", "--epochs"},
        {"--output-dir", "--out"},
        {"--max-length", "--seq-len"},
        {"--nproc-per-node", "--ranks"},
        {"--dtype", "--precision"},
        {"--bf16", "--precision"},
        {"--fp16", "--precision"},
        {"--gradient-accumulation-steps", "--micro-batch-size"},
        {"--lora-r", "--lora-rank"},
        {"--lora-target-modules", "--lora-targets"},
        {"--load-best-model-at-end", "--keep-best"},
        {"--early-stopping-patience", "--patience"},
        {"--lr-scheduler-type", "--schedule"},
    };
    cli_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < cli_flag_count; i++)
        if (cli_flags[i].commands & commands) cli_suggestion_offer(&suggestion, cli_flags[i].name);
    for (size_t i = 0; i < SW_COUNT_OF(synonyms); i++) {
        if (!(cli_flag_find(synonyms[i][1])->commands & commands)) continue;
        cli_suggestion_offer(&suggestion, synonyms[i][0]);
        if (suggestion.best == synonyms[i][0]) suggestion.best = synonyms[i][1];
    }
    return suggestion.best;
}
