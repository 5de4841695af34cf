#include "base/text.h"
#include "cli/cli.h"
#include "cli/remote_sandbox.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define SHORT_ID_BYTES 12 /* "sbx_" and the first group of digits */
#define ROW_FORMAT "%-12s  %-10s  %-*s  %-4s  %-8s  %-9s  %s\n"

static char *printable(const json_t *sandbox, const char *key)
{
    return text_printable(json_text(sandbox, key));
}

static char *format_age(const json_t *sandbox)
{
    g_autoptr(GDateTime) created = g_date_time_new_from_iso8601(json_text(sandbox, "created_at"), NULL);
    if (!created)
        return g_strdup("-");
    int64_t age_ms = clock_wall_us() / US_PER_MS - g_date_time_to_unix(created) * MS_PER_SECOND;
    static const int64_t units_ms[] = { MS_PER_DAY, MS_PER_HOUR, MS_PER_MINUTE, MS_PER_SECOND };
    size_t unit = 0;
    while (unit + 1 < G_N_ELEMENTS(units_ms) && age_ms < 2 * units_ms[unit])
        unit++;
    return g_strdup_printf("%" PRId64 "%c ago", MAX(age_ms, 0) / units_ms[unit], "dhms"[unit]);
}

static void print_row(const json_t *sandbox, int template_width)
{
    const json_t *resources = json_object_get(sandbox, "resources");
    long long mib = json_integer_value(json_object_get(resources, "memory_mib"));
    g_autofree char *short_id = g_strndup(json_text(sandbox, "id"), SHORT_ID_BYTES);
    g_autofree char *id = text_printable(short_id);
    g_autofree char *state = printable(sandbox, "state");
    g_autofree char *template_name = printable(sandbox, "template");
    g_autofree char *cpus = g_strdup_printf("%lld", json_integer_value(json_object_get(resources, "vcpu")));
    g_autofree char *memory =
        mib % 1024 ? g_strdup_printf("%lldMiB", mib) : g_strdup_printf("%lldGiB", mib / 1024);
    g_autofree char *age = format_age(sandbox);
    g_autofree char *name = printable(sandbox, "name");
    printf(ROW_FORMAT, id, state, template_width, template_name, cpus, memory, age, *name ? name : "-");
}

static void print_table(const json_t *sandboxes)
{
    size_t width = strlen("TEMPLATE");
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        width = MAX(width, strlen(json_text(json_array_get(sandboxes, i), "template")));
    printf(ROW_FORMAT, "ID", "STATE", (int)width, "TEMPLATE", "CPUS", "MEMORY", "CREATED", "NAME");
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        print_row(json_array_get(sandboxes, i), (int)width);
}

static void print_ids(const json_t *sandboxes)
{
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        g_autofree char *id = printable(json_array_get(sandboxes, i), "id");
        puts(id);
    }
}

static int ls_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    g_auto(GStrv) labels = NULL;
    gboolean quiet = FALSE, json = FALSE, docker_habit = FALSE;
    const GOptionEntry options[] = {
        { "quiet", 'q', 0, G_OPTION_ARG_NONE, &quiet, "Print only the ids", NULL },
        { "label", 0, 0, CLI_ARG_TEXTS, &labels, "List only those with this label", "KEY=VALUE" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &json, "Print them whole, as a JSON array", NULL },
        { "all", 'a', G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_NONE, &docker_habit, NULL, NULL },
        REMOTE_OPTION_DATA_DIR(&data_dir),
        G_OPTION_ENTRY_NULL,
    };
    if (!cli_parse(call, options, error))
        return CLI_FAILED;
    g_autoptr(Remote) remote = remote_open(data_dir, REMOTE_ANY, ctx_background(), error);
    g_autoptr(json_t) sandboxes =
        remote ? remote_sandbox_list(remote, ctx_background(), labels, error) : NULL;
    if (!sandboxes)
        return CLI_FAILED;
    if (quiet)
        print_ids(sandboxes);
    else if (json)
        json_print(sandboxes);
    else
        print_table(sandboxes);
    return 0;
}

const CliCommand cli_ls = {
    .name = "ls",
    .summary = "List sandboxes, newest first",
    .examples = "berth ls\n"
                "berth ls --json --label team=red\n",
    .main = ls_main,
};
