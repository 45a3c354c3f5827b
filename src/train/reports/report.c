#include "train/reports/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"
#include "train/reports/format.h"

#define MAX_CURVES 3

typedef struct panel {
    const char *title;
    double scale;
    struct {
        const char *label; /* NULL past the last */
        sw_scalar scalar;
    } curves[MAX_CURVES];
} panel;

/* clang-format off */
static const panel panels[] = {
    {"Loss", 1, {{"training", SW_SCALAR_LOSS}, {"held out", SW_SCALAR_EVAL_LOSS},
                 {"EMA", SW_SCALAR_EMA_LOSS}}},
    {"Held-out accuracy, %", 100, {{"model", SW_SCALAR_EVAL_ACCURACY},
                                   {"EMA", SW_SCALAR_EMA_ACCURACY}}},
    {"Held-out F1, %", 100, {{"", SW_SCALAR_EVAL_F1}}},
    {"Held-out correlation", 1, {{"", SW_SCALAR_EVAL_PEARSON}}},
    {"Learning rate", 1, {{"", SW_SCALAR_LR}}},
    {"Gradient norm", 1, {{"before clipping", SW_SCALAR_GRAD_NORM}}},
    {"Speed", 1, {{"", SW_SCALAR_SPEED}}},
    {"Memory of rank 0, MB", 1e-6, {{"", SW_SCALAR_MEMORY}}},
    {"Loss scale", 1, {{"", SW_SCALAR_LOSS_SCALE}}},
};
/* clang-format on */

static const char head[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta http-equiv=Content-Security-Policy "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
    "<style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;"
    "overflow-wrap:anywhere}\n"
    "h1{font-size:1.5em;margin:0}progress{width:100%}.failed{color:#d33;font-weight:600}\n"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:0 1.5em}dt{opacity:.7}dd{margin:0}\n"
    "main{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(420px,100%),1fr));"
    "gap:1.5em 2em;margin-top:2em}\n"
    "figure{margin:0}figcaption b{margin-right:.5em}figcaption span{margin-right:.5em;"
    "white-space:nowrap}\n"
    "text{font-size:11px;fill:currentColor;opacity:.7}.grid{stroke:#8884}\n"
    ".curve,.dots{fill:none;stroke:currentColor;stroke-width:1.5;stroke-linecap:round;"
    "stroke-linejoin:round}.dots{stroke-width:5}\n"
    ".mark{stroke:#d338;stroke-dasharray:3 3}\n"
    ".c0{color:#2878d0}.c1{color:#d2660a}.c2{color:#1d9a6c}\n"
    "</style>\n";

void sw_report_add(sw_report *report, const sw_scalars *scalars)
{
    report->step = scalars->step;
    for (int scalar = 0; scalar < SW_SCALAR_COUNT; scalar++)
        if (isfinite(scalars->values[scalar]))
            sw_curve_add(&report->curves[scalar], scalars->step, scalars->values[scalar]);
}

/* Paths and messages are the user's, and must not become markup. */
static void put_text(FILE *page, const char *before, const char *text, const char *after)
{
    fputs(before, page);
    for (size_t size; *text; text += size ? size : 1) {
        size = sw_printable_size(text);
        if (size == 0 || strchr("<>&\"'", *text))
            fprintf(page, "&#%d;", size ? *text : '?');
        else
            fwrite(text, 1, size, page);
    }
    fputs(after, page);
}

static void put_state(FILE *page, const sw_report *report)
{
    int64_t total = report->summary->total_steps;
    const char *state = !report->has_ended     ? "Running"
                        : report->failure      ? "Ended"
                        : report->step < total ? "Finished early"
                                               : "Finished";
    char date[64];
    struct tm parts;
    time_t now = time(NULL);
    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S %Z", localtime_r(&now, &parts));
    fprintf(page, "<p id=state>%s at step %s of %s, as of %s</p>\n", state,
            sw_format_count(report->step).text, sw_format_count(total).text, date);
    if (report->failure) put_text(page, "<p class=failed>", report->failure, "</p>\n");
    fprintf(page, "<progress value=%.4f></progress>\n", (double)report->step / (double)total);
}

static void put_panel(FILE *page, const sw_report *report, const panel *shown)
{
    const sw_curve *curves[MAX_CURVES];
    int curve_count = 0, point_count = 0;
    for (; curve_count < MAX_CURVES && shown->curves[curve_count].label; curve_count++) {
        curves[curve_count] = &report->curves[shown->curves[curve_count].scalar];
        point_count += curves[curve_count]->point_count;
    }
    if (point_count == 0) return;

    fprintf(page, "<figure><figcaption><b>%s", shown->title);
    sw_scalar first = shown->curves[0].scalar;
    if (first == SW_SCALAR_SPEED) fprintf(page, ", %s/s", report->summary->unit);
    fputs("</b>", page);
    for (int c = 0; c < curve_count; c++) {
        double last = shown->scale * curves[c]->last_value;
        if (curves[c]->point_count)
            fprintf(page,
                    last >= 1e3 && last < 1e9 ? " <span class=c%d>%s %.0f</span>"
                                              : " <span class=c%d>%s %.4g</span>",
                    c, shown->curves[c].label, last);
    }
    fputs("</figcaption>", page);
    bool from_zero = first == SW_SCALAR_SPEED || first == SW_SCALAR_MEMORY;
    sw_plot_draw(page, curves, curve_count, &report->curves[SW_SCALAR_RANKS], shown->scale,
                 report->step, from_zero);
    fputs("</figure>\n", page);
}

static void put_page(FILE *page, const sw_report *report)
{
    const sw_summary *summary = report->summary;
    fputs(head, page);
    if (!report->has_ended)
        fprintf(page, "<meta http-equiv=refresh content=%d>\n", SW_REPORT_REFRESH_S);
    put_text(page, "<title>", report->name, " - shardwright</title>\n");
    put_text(page, "<h1>", report->name, "</h1>\n");
    put_state(page, report);
    fputs("<dl>\n", page);
    for (int i = 0; i < summary->line_count; i++) {
        put_text(page, "<dt>", summary->lines[i].title, "</dt>");
        put_text(page, "<dd>", summary->lines[i].text, "</dd>\n");
    }
    if (report->curves[SW_SCALAR_RANKS].point_count)
        fputs("<dt>Changes</dt><dd>A dashed line marks each change of ranks, with their new "
              "count</dd>\n",
              page);
    fputs("</dl>\n<main>\n", page);
    for (size_t i = 0; i < SW_COUNT_OF(panels); i++) put_panel(page, report, &panels[i]);
    fputs("</main>\n</html>\n", page);
}

sw_status sw_report_write(const sw_report *report, const char *path)
{
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    if (page) put_page(page, report);
    bool is_whole = page && !ferror(page);
    if (page && fclose(page) != 0) is_whole = false;
    sw_status status =
        is_whole ? sw_file_replace(path, text, size) : SW_FAIL(SW_ERR_MEMORY, "out of memory");
    free(text);
    return status;
}
