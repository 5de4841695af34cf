#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/remote_sandbox.h"

#include <stdio.h>
#include <string.h>

#define ROW_FORMAT "%-12s  %-10s  %-*s  %-4s  %-8s  %-9s  %s\n"

static void print_row(const json_t *sandbox, int template_width)
{
    const json_t *resources = json_object_get(sandbox, "resources");
    long long mib = json_integer_value(json_object_get(resources, "memory_mib"));
    g_autofree char *id = listing_short_id(sandbox, "id");
    g_autofree char *state = listing_text(sandbox, "state");
    g_autofree char *template_name = listing_text(sandbox, "template");
    g_autofree char *cpus = g_strdup_printf("%lld", json_integer_value(json_object_get(resources, "vcpu")));
    g_autofree char *memory =
        mib % 1024 ? g_strdup_printf("%lldMiB", mib) : g_strdup_printf("%lldGiB", mib / 1024);
    g_autofree char *age = listing_time(sandbox, "created_at");
    g_autofree char *name = listing_text(sandbox, "name");
    printf(ROW_FORMAT, id, state, template_width, template_name, cpus, memory, age, name);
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

static int ls_main(CliCall *call, GError **error)
{
    g_autofree char *data_dir = NULL;
    g_auto(GStrv) labels = NULL;
    ListingMode mode = { 0 };
    gboolean docker_habit = FALSE;
    const GOptionEntry options[] = {
        { "quiet", 'q', 0, G_OPTION_ARG_NONE, &mode.quiet, "Print only the ids", NULL },
        { "label", 0, 0, CLI_ARG_TEXTS, &labels, "List only those with this label", "KEY=VALUE" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &mode.json, "Print them whole, as a JSON array", NULL },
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
    listing_print(sandboxes, &mode, print_table);
    return 0;
}

const CliCommand cli_ls = {
    .name = "ls",
    .summary = "List sandboxes, newest first",
    .examples = "berth ls\n"
                "berth ls --json --label team=red\n",
    .main = ls_main,
};
